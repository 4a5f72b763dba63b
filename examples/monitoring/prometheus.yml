global:
  scrape_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: stepwatch
    static_configs:
      # One target for each node. A daemon on another node needs its `listen` setting opened.
      - targets: ["127.0.0.1:10147"]
