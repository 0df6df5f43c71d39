# A playground: AUTOPILOT_API__TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose.yaml up
name: flink-autopilot

x-autopilot: &autopilot
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  init: true

x-flink: &flink
  build: {context: .., dockerfile: deploy/compose/flink.Dockerfile}
  volumes: ["checkpoints:/opt/flink/checkpoints"]
  environment:
    FLINK_PROPERTIES: |
      jobmanager.rpc.address: jobmanager
      jobmanager.scheduler: adaptive
      web.timeout: 30s
      taskmanager.numberOfTaskSlots: 8
      execution.checkpointing.dir: file:///opt/flink/checkpoints

services:
  autopilot:
    <<: *autopilot
    command: [run, --config, /etc/autopilot/settings.yaml, --listen, "0.0.0.0:8080"]
    environment:
      AUTOPILOT_API__TOKEN: ${AUTOPILOT_API__TOKEN:?set it to a secret of your choice; the console requires this token}
    volumes: ["./compose/settings.yaml:/etc/autopilot/settings.yaml:ro"]
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_started}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_RETENTION_HOURS: 2
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      retries: 12

  topics:
    image: apache/kafka:4.4.0
    entrypoint: [/opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092"]
    command: [--create, --if-not-exists, --topic, orders, --partitions, "8"]
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes"]

  jobmanager:
    <<: *flink
    command:
      - standalone-job
      - --job-classname
      - DemoJob
      - name=orders
      - operator=count
      - brokers=kafka:9092
      - topic=orders
      - other_topics=
      - output=orders-counts
      - parallelism=1
      - sleep_ms=5
      - checkpoint_seconds=10
      - sink_limit=0
      - sink_group=default
      - leak_bytes=0
      - preload_bytes=0
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      topics: {condition: service_completed_successfully}

  taskmanager:
    <<: *flink
    command: [taskmanager]
    depends_on: [jobmanager]

  load:
    <<: *autopilot
    entrypoint: [python, -m, deploy.compose.waves]
    command: ["kafka:9092", orders]
    working_dir: /demo
    volumes: [".:/demo/deploy:ro"]
    depends_on:
      topics: {condition: service_completed_successfully}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/autopilot.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/autopilot.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/autopilot.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  checkpoints:
