apiVersion: apps/v1
kind: Deployment
metadata:
  name: actor
  annotations: {foxfleet/autoscale: 2-32}
spec:
  replicas: 8
  template:
    spec:
      containers:
        - name: main
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 3Gi}
