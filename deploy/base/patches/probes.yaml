# For the three services.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          ports:
            - {name: metrics, containerPort: 9600}
          # A shard reads its snapshot, and the learner its checkpoint, before this port opens.
          startupProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 2
            failureThreshold: 450
          livenessProbe:
            exec: {command: [foxfleet, cluster, probe, "9600"]}
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 3
