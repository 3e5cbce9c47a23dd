apiVersion: 1
providers:
  - name: foxfleet
    type: file
    options: {path: /etc/grafana/provisioning/foxfleet}
