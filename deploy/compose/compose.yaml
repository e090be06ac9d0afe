# weir in front of one broker and a registry, to try on one machine. Nothing here has a login.
name: weir

services:
  weir:
    image: weir:0.1.0
    build: { context: ../.., dockerfile: deploy/image/Dockerfile }
    command: [run, --config=/etc/weir/proxy.toml]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    # Longer than drain_timeout, which Compose's 10 s is not.
    stop_grace_period: 15s
    volumes:
      # The folder, since an editor replaces a file and a mount of that file would keep the old one.
      - ./weir:/etc/weir:ro
      - weir-data:/var/lib/weir
    ports:
      - 127.0.0.1:19092-19096:19092-19096
      - 127.0.0.1:9190:9190
    healthcheck:
      test: [CMD, weir, status]
      interval: 5s
    depends_on: [kafka, registry]

  # It publishes no port, so the way in from the host is through weir.
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1

  registry:
    image: apicurio/apicurio-registry-mem:2.3.1.Final
    ports:
      - 127.0.0.1:8081:8080

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/weir.json
    volumes:
      - ./grafana.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/weir.json:ro
    ports:
      - 127.0.0.1:3000:3000

volumes:
  weir-data:
