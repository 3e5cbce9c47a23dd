# Google Research Football, with the learner on a GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: foxfleet-grf
resources:
  - ../../base
components:
  - ../../components/gpu
  - ../../components/monitoring
configMapGenerator:
  - name: config
    behavior: replace
    files: [config.yaml]
images:
  - {name: foxfleet-actor, newName: foxfleet-actor-grf}
patches:
  - path: actor.yaml
