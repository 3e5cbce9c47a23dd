# The base with monitoring, and no task-specific settings. It is the default overlay of `foxfleet sweep --namespace`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: foxfleet-study
resources:
  - ../../base
components:
  - ../../components/monitoring
