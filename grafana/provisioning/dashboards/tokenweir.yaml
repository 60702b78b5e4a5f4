apiVersion: 1
providers:
  - name: tokenweir
    folder: tokenweir
    type: file
    options:
      path: /var/lib/grafana/dashboards
