# Sweeps inherit these settings, so task-specific ones such as `steps` belong in an overlay.
env: switch4
replay:
  # Total over all shards. Their memory limits and volumes follow it; see docs/kubernetes.md.
  memory: 512MiB
checkpoint:
  every_seconds: 60
