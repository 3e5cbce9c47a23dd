apiVersion: apps/v1
kind: Deployment
metadata: {name: controller}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: controller
      containers:
        - name: main
          image: foxfleet-controller:local
          args: [cluster, control, $(NAMESPACE)]
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: FOXFLEET_CONFIG, value: /config/config.yaml}
          resources:
            requests: {cpu: 20m, memory: 192Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: config}}
---
# The controller stores the learner's latest status here, so that it persists after the learner's pod is deleted.
apiVersion: v1
kind: ConfigMap
metadata: {name: status}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: controller}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [status], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [actor], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [actor], verbs: [patch]}
  - {apiGroups: [apps], resources: [statefulsets/scale], resourceNames: [learner, replay], verbs: [patch]}
  # To replace a failing learner whose template has changed.
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [learner], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods], resourceNames: [learner-0], verbs: [delete]}
  # To raise the memory limits and volume sizes that are too small for the config.
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller}
subjects:
  - {kind: ServiceAccount, name: controller}
