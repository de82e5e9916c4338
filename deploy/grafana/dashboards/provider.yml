apiVersion: 1
providers:
  - name: vsensor
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
