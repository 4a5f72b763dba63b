apiVersion: 1
providers:
  - name: stepwatch
    folder: Stepwatch
    type: file
    options:
      path: /etc/stepwatch/dashboards
