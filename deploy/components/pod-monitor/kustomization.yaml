# For a cluster with its own Prometheus Operator. Use it in place of the monitoring component, or beside it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
