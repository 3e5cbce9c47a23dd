global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: foxfleet
    scheme: https
    tls_config:
      server_name: foxfleet
      ca_file: /credentials/ca.crt
      cert_file: /credentials/tls.crt
      key_file: /credentials/tls.key
    kubernetes_sd_configs:
      - role: pod
        namespaces: {own_namespace: true}
    relabel_configs:
      - action: keep
        source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
          - __meta_kubernetes_pod_phase
        regex: foxfleet;metrics(-\d+)?;Running
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_label_foxfleet_sweep], target_label: sweep}
      # The annotation lists the pod's runs, and the port's last digit is an index into it.
      - source_labels: [__meta_kubernetes_pod_container_port_number, __meta_kubernetes_pod_annotation_foxfleet_runs]
        regex: '\d+(?:0;|1;[^,]*,|2;(?:[^,]*,){2}|3;(?:[^,]*,){3}|4;(?:[^,]*,){4}|5;(?:[^,]*,){5}|6;(?:[^,]*,){6}|7;(?:[^,]*,){7})([^,]*).*'
        target_label: run
      - {source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], target_label: service}
      # A replaced learner or shard keeps its name, so its series continue.
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
      # In a shared pod, each shard and actor is a container.
      - {source_labels: [__meta_kubernetes_pod_container_name], regex: (replay|actor)-.*, target_label: service}
      - {source_labels: [__meta_kubernetes_pod_container_name], regex: '((replay|actor)-.*)', target_label: instance}
