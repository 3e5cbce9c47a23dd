# Declared empty, so that the Job which populates them needs no access to other Secrets. Reapplying preserves their data.
apiVersion: v1
kind: Secret
metadata: {name: credentials}
---
apiVersion: v1
kind: Secret
metadata: {name: grafana}
---
apiVersion: batch/v1
kind: Job
metadata: {name: provision}
spec:
  # A Job is immutable, so a finished one must be deleted before the next `kubectl apply`.
  ttlSecondsAfterFinished: 0
  template:
    metadata:
      labels: {app.kubernetes.io/component: provision}
    spec:
      serviceAccountName: provision
      restartPolicy: OnFailure
      containers:
        - name: main
          image: foxfleet-controller:local
          args: [cluster, provision, $(NAMESPACE)]
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources:
            requests: {cpu: 20m, memory: 192Mi}
            limits: {memory: 512Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: provision}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: provision}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [credentials, grafana], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: provision}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: provision}
subjects:
  - {kind: ServiceAccount, name: provision}
