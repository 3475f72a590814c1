# On the CPU. For a GPU, add `-f docker/compose.gpu.yaml`.
name: fusedet
services:
  fusedet:
    image: fusedet-cpu
    build: {context: .., dockerfile: docker/Dockerfile.cpu}
    environment: {FUSEDET_MODEL: /engines}
    volumes: ["../engines:/engines:ro", "cache:/cache"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 70s
    restart: unless-stopped
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
    ports: ["127.0.0.1:9090:9090"]
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/fusedet.json
    volumes:
      - ./grafana-source.yaml:/etc/grafana/provisioning/datasources/fusedet.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/fusedet.yaml:ro
      - ../k8s/monitoring/dashboard.json:/dashboards/fusedet.json:ro
    ports: ["127.0.0.1:3000:3000"]
volumes:
  cache:
