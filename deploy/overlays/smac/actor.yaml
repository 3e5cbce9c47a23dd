apiVersion: apps/v1
kind: Deployment
metadata:
  name: actor
  annotations: {foxfleet/autoscale: 2-16}
spec:
  replicas: 4
  template:
    spec:
      containers:
        - name: main
          # Each env is a StarCraft II process, and evaluation doubles their number.
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {memory: 12Gi}
