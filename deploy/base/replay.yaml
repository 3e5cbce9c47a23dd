apiVersion: apps/v1
kind: StatefulSet
metadata: {name: replay}
spec:
  replicas: 1
  serviceName: replay
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: replay}
  template:
    metadata:
      labels: {app.kubernetes.io/component: replay}
    spec:
      # Time to write a snapshot.
      terminationGracePeriodSeconds: 300
      containers:
        - name: main
          image: foxfleet-replay:local
          # Advertise the pod IP: DNS caches would return a replaced pod's stale address.
          args: [replay, --folder=/data/shard, "--listen=0.0.0.0:7601", "--advertise=$(POD_IP):7601", "--metrics=0.0.0.0:9600"]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: grpc, containerPort: 7601}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1536Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # A new snapshot is written before the previous one is deleted.
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata: {name: replay}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: replay}
  ports:
    - {name: grpc, port: 7601}
