# A built-in task on CPUs. It fits a one-node cluster with two cores.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: foxfleet-quickstart
resources:
  - ../../base
components:
  - ../../components/monitoring
configMapGenerator:
  - name: config
    behavior: replace
    files: [config.yaml]
patches:
  # Less than a core, so that two actors fit. The autoscaler is disabled.
  - target: {kind: Deployment, name: actor}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 100m}
