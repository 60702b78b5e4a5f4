# The proxy with Redis, PostgreSQL, Prometheus and Grafana. docs/operations.md has the commands.
name: tokenweir

services:
  proxy:
    build: ..
    command: [serve, --host, 0.0.0.0, --workers, "2", --config, /etc/tokenweir/config.yaml]
    environment:
      ADMIN_TOKEN: ${ADMIN_TOKEN:?choose a token for the dashboard}
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
      REDIS_PASSWORD: ${REDIS_PASSWORD:?choose a password of letters and digits}
    ports: ["127.0.0.1:8080:8080"]
    # The folder and not the file, so that an editor's save reaches the container.
    volumes: ["./proxy:/etc/tokenweir:ro", "proxy:/data"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
    stop_grace_period: 11m
    restart: unless-stopped

  redis:
    image: redis:8-alpine
    command: [--requirepass, "${REDIS_PASSWORD:?}", --maxmemory, 512mb, --maxmemory-policy, volatile-lru]
    volumes: ["redis:/data"]
    restart: unless-stopped

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: tokenweir
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tokenweir]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../grafana/prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    secrets: [admin_token]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      PROMETHEUS_URL: http://prometheus:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  admin_token: {environment: ADMIN_TOKEN}

volumes: {proxy: {}, redis: {}, postgres: {}, prometheus: {}, grafana: {}}
