# A Prometheus and a Grafana for all the runs in the namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - monitoring.yaml
configMapGenerator:
  - name: prometheus
    files: [prometheus.yaml, alerts.yaml]
  # Not `grafana`: kustomize would add this map's hash to that name in the Role which names the Secret.
  - name: grafana-provisioning
    files: [grafana-datasource.yaml, grafana-provider.yaml, dashboard.json, dashboard-runs.json]
