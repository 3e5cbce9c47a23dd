# Defence in depth, in addition to mutual TLS: many clusters accept these policies but do not enforce them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: learner}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: learner}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [actor, replay, controller]}
      ports: [{port: 7600}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: replay}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: replay}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: actor}
      ports: [{port: 7601}]
---
# The other pods call the API server, whose address differs from cluster to cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: services-stay-inside}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [learner, replay, actor, fetch]}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {}}]
      ports: [{port: 7600}, {port: 7601}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
