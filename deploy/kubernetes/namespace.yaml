apiVersion: v1
kind: Namespace
metadata:
  name: callboard
  labels:
    pod-security.kubernetes.io/warn: restricted
---
# The token guards Callboard's own ports, but not those that torch.distributed or an inference server opens.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: callboard-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: callboard}
    - ports:
        - port: callboard
