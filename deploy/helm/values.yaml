image:
  repository: flink-autopilot
  tag: ""  # Default: the chart's appVersion.
  pullSecrets: []

# Autopilot's settings file. It needs `kafka` and `redis`, and must not contain secrets.
# `kubernetes.namespaces` defaults to the release's, unless `flink` names clusters.
settings: {}

# Settings that come from Secrets, by their dotted keys. One of the two API tokens is required.
secrets: {}
  # api.token: {name: autopilot, key: token}
  # api.read_token: {name: autopilot, key: read-token}
  # kafka.sasl.password: {name: kafka-user, key: password}

# Secrets that are mounted as files under /etc/autopilot-secrets/<name>/, such as certificates.
secretFiles: []

# By role.
replicas:
  collector: 1
  agent: 2
  actuator: 1
  ingest: 0

rbac:
  # If false, Autopilot can only recommend changes.
  patch: true
  # The only resources that may be patched. Empty: all in the namespaces.
  # A FlinkBlueGreenDeployment needs NAME, NAME-blue and NAME-green.
  resourceNames: []
  # If false, an OOMKilled pod counts only if Flink reports it.
  listPods: true
  # If false, an autoscaler that is enabled operator-wide is detected only after it has rescaled.
  listConfigMaps: true
  # The only cluster-wide permission. If false, a resize is not checked against node sizes.
  listNodes: true

serviceMonitor:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
