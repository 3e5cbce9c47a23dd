# The controller creates each run's objects. It cannot read a Secret through the API.
- op: replace
  path: /rules
  value:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, patch]}
    - {apiGroups: [""], resources: [pods], verbs: [list]}
    - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
    - {apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [list, create, delete]}
    - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get, list, create, delete]}
    - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, create, delete]}
