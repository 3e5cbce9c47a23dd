apiVersion: apps/v1
kind: StatefulSet
metadata: {name: replay}
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: main
          resources:
            requests: {cpu: 500m, memory: 3Gi}
            # A shard holds the whole of replay.memory until the others have joined.
            limits: {memory: 6Gi}
