apiVersion: v1
kind: Service
metadata:
  name: callboard-head
spec:
  clusterIP: None
  # Heads are ready once they have caught up with a leader, and must find each other to elect one.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: head}
  ports:
    - {name: callboard, port: 7401}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: callboard-head
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: head}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: callboard-head
spec:
  serviceName: callboard-head
  # CALLBOARD_HEAD, here and in workers.yaml, lists these.
  replicas: 3
  # Started in order, the first would wait for ever for the others.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: head}
  template:
    metadata:
      labels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: head}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: callboard, app.kubernetes.io/component: head}
      containers:
        - name: head
          image: callboard
          command: [callboard-head, serve]
          args:
            - --listen=:7401
            - --advertise=$(POD).callboard-head.$(NAMESPACE).svc
            - --peers=$(CALLBOARD_HEAD)
            - --data-dir=/var/lib/callboard/head
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: CALLBOARD_HEAD
              value: callboard-head-0.callboard-head.$(NAMESPACE).svc:7401,callboard-head-1.callboard-head.$(NAMESPACE).svc:7401,callboard-head-2.callboard-head.$(NAMESPACE).svc:7401
            - name: CALLBOARD_TOKEN
              valueFrom: {secretKeyRef: {name: callboard-token, key: token}}
          ports:
            - {name: callboard, containerPort: 7401}
          # Nothing is served without the token, so the kubelet's own probes would be refused.
          startupProbe:
            exec: {command: [callboard-head, ping, "127.0.0.1:7401"]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec: {command: [callboard-head, ping, --ready, "127.0.0.1:7401"]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [callboard-head, ping, "127.0.0.1:7401"]}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/callboard}
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: callboard-runs}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
