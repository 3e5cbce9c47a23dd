apiVersion: apps/v1
kind: StatefulSet
metadata: {name: learner}
spec:
  replicas: 1
  serviceName: learner
  # Otherwise a pod that fails on a bad config is not replaced when the config is corrected.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: learner}
  template:
    metadata:
      labels: {app.kubernetes.io/component: learner}
    spec:
      # Time to write a checkpoint.
      terminationGracePeriodSeconds: 120
      containers:
        - name: main
          image: foxfleet-learner:local
          args: [learner, /config/config.yaml, --out=/data/run, --stay, "--listen=0.0.0.0:7600", "--metrics=0.0.0.0:9600"]
          ports:
            - {name: grpc, containerPort: 7600}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: config}}
        - {name: data, persistentVolumeClaim: {claimName: run}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: run}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata: {name: learner}
spec:
  selector: {app.kubernetes.io/component: learner}
  ports:
    - {name: grpc, port: 7600}
