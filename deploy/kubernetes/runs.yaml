# Run folders, which every head and worker mounts at /runs. Name a storage class that can be shared.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: callboard-runs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Ti}
