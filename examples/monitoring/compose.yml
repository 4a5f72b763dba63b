# Prometheus, Alertmanager and Grafana for a daemon on this Linux host: docker compose up
# They use the host's network, to reach a daemon that listens on loopback, and listen only there themselves.
name: stepwatch-monitoring

services:
  prometheus:
    image: prom/prometheus:v2.53.0
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=35d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/generated/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.27.0
    network_mode: host
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    image: grafana/grafana:12.0.0
    network_mode: host
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
    volumes:
      - ./grafana:/etc/grafana/provisioning:ro
      - ../../dashboards/generated/dashboards:/etc/stepwatch/dashboards:ro

volumes:
  prometheus:
