# For k3s, and other clusters on which NVIDIA's container runtime is not the default. Use it with the gpu component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: StatefulSet, name: learner}
    patch: |
      - {op: add, path: /spec/template/spec/runtimeClassName, value: nvidia}
