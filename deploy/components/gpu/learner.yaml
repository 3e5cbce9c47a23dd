apiVersion: apps/v1
kind: StatefulSet
metadata: {name: learner}
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
