env: switch4
steps: 2000000
replay:
  # Total over all shards. Their memory limits and volumes follow it; see docs/kubernetes.md.
  memory: 512MiB
checkpoint:
  every_seconds: 60
