apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: foxfleet}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: foxfleet}
  podMetricsEndpoints:
    # No `port`, because a shared pod has several. The relabelings match those in ../monitoring/prometheus.yaml.
    - scheme: https
      interval: 10s
      tlsConfig:
        serverName: foxfleet
        ca:
          secret: {name: credentials, key: ca.crt}
        cert:
          secret: {name: credentials, key: tls.crt}
        keySecret: {name: credentials, key: tls.key}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_port_name], regex: 'metrics(-\d+)?'}
        - {sourceLabels: [__meta_kubernetes_pod_label_foxfleet_sweep], targetLabel: sweep}
        - sourceLabels: [__meta_kubernetes_pod_container_port_number, __meta_kubernetes_pod_annotation_foxfleet_runs]
          regex: '\d+(?:0;|1;[^,]*,|2;(?:[^,]*,){2}|3;(?:[^,]*,){3}|4;(?:[^,]*,){4}|5;(?:[^,]*,){5}|6;(?:[^,]*,){6}|7;(?:[^,]*,){7})([^,]*).*'
          targetLabel: run
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: service}
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
        - {sourceLabels: [__meta_kubernetes_pod_container_name], regex: (replay|actor)-.*, targetLabel: service}
        - {sourceLabels: [__meta_kubernetes_pod_container_name], regex: '((replay|actor)-.*)', targetLabel: instance}
---
# The cluster's Prometheus may be in any namespace. It still has to present the credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: metrics-from-any-namespace}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: foxfleet}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {}}]
      ports: [{port: 9600, endPort: 9999}]
