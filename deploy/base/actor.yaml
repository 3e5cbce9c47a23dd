apiVersion: apps/v1
kind: Deployment
metadata:
  name: actor
  annotations:
    # A range such as 2-16 enables the autoscaler.
    foxfleet/autoscale: ""
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: actor}
  template:
    metadata:
      labels: {app.kubernetes.io/component: actor}
      # The /tmp emptyDir would otherwise block the cluster autoscaler's scale-down.
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
    spec:
      # Time to complete the current rollout and send its episodes.
      terminationGracePeriodSeconds: 30
      containers:
        - name: main
          image: foxfleet-actor:local
          args: [actor, "--metrics=0.0.0.0:9600"]
          resources:
            # The autoscaler assumes that each actor gets one core.
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 3Gi}
