apiVersion: v1
kind: Service
metadata:
  name: callboard-worker
spec:
  clusterIP: None
  # A worker is ready once it has joined, and joins once the leader can reach it. It must also be reached while it drains.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: worker}
  ports:
    - {name: callboard, port: 7411}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callboard-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: worker}
---
# In a StatefulSet a replaced worker keeps its address, so the cluster is not left with a lost one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: callboard-worker
spec:
  serviceName: callboard-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: worker}
    spec:
      # On SIGTERM a worker has its runs save a checkpoint and move away. This outlasts --drain-timeout.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: callboard
          command: [callboard-worker]
          args:
            - --listen=:7411
            - --advertise=$(POD).callboard-worker.$(NAMESPACE).svc
            - --data-dir=/var/lib/callboard/worker
            - --label=node=$(NODE)
            - --cpus=$(CPUS)
            - --memory=$(MEMORY)
            - --drain-timeout=10m
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: CPUS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
            - name: MEMORY
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: CALLBOARD_HEAD
              value: callboard-head-0.callboard-head.$(NAMESPACE).svc:7401,callboard-head-1.callboard-head.$(NAMESPACE).svc:7401,callboard-head-2.callboard-head.$(NAMESPACE).svc:7401
            - name: CALLBOARD_TOKEN
              valueFrom: {secretKeyRef: {name: callboard-token, key: token}}
          ports:
            - {name: callboard, containerPort: 7411}
          readinessProbe:
            exec: {command: [callboard-head, ping, --ready, "127.0.0.1:7411"]}
            periodSeconds: 10
            timeoutSeconds: 5
          # It passes without heads, since a restart would cost the actors.
          livenessProbe:
            exec: {command: [callboard-head, ping, "127.0.0.1:7411"]}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "32", memory: 256Gi}
            limits: {memory: 256Gi, nvidia.com/gpu: "8"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/callboard}
            - {name: runs, mountPath: /runs}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: data
          emptyDir: {}
        - name: runs
          persistentVolumeClaim: {claimName: callboard-runs}
        # For NCCL and PyTorch. Callboard's store is not in here, but both count towards the memory limit.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 64Gi}
