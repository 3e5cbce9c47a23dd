# One run, in a namespace of its own. An overlay names the namespace and replaces the config.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: foxfleet
labels:
  - pairs: {app.kubernetes.io/name: foxfleet}
    includeTemplates: true
resources:
  - namespace.yaml
  - secrets.yaml
  - learner.yaml
  - replay.yaml
  - actor.yaml
  - controller.yaml
  - network.yaml
configMapGenerator:
  - name: config
    files: [config.yaml]
patches:
  - path: patches/restricted.yaml
    target: {kind: Deployment|StatefulSet|Job}
  - path: patches/credentials.yaml
    target: {kind: Deployment|StatefulSet}
  - path: patches/probes.yaml
    target: {kind: Deployment|StatefulSet, name: learner|replay|actor}
