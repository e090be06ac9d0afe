# docs/helm.md describes these values, and values.schema.json checks them.

image:
  repository: weir
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent

# For the gateway and the topologies. A pod with an injected sidecar needs its own.
imagePullSecrets: []

gateway:
  enabled: true
  replicas: 2
  # proxy.toml. The keys of the Secrets NAME-gateway-tls and NAME-gateway are files beside it.
  config: |
    [kafka]
    bootstrap_servers = ["kafka:9092"]

    [registry]
    url = "http://schema-registry:8081"

    [[listener]]
    name = "cluster"
    bind = "0.0.0.0:19092"
    advertised_host = "${POD_NAME}.${POD_DOMAIN}"
    tls = { cert_file = "tls.crt", key_file = "tls.key" }
  # Policy files by name. The keys of the Secret NAME-gateway-policy are files beside them.
  policy: {}
  # The Secret with tls.crt and tls.key. By default NAME-gateway-tls.
  tls: { enabled: true, secretName: "" }
  # A load balancer for each replica, for a listener with broker_hosts.
  external: { enabled: false, port: 9093, annotations: {} }
  # For the default [limits].
  resources:
    requests: { cpu: 500m, memory: 256Mi }
    limits: { memory: 1280Mi }
  env: []
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

topology:
  enabled: false
  replicas: 2
  # proxy.toml, with at least one [[topology]]. The keys of the Secret NAME-topology are files beside it.
  config: ""
  policy: {}
  # For a state_cache of 256 MiB.
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { memory: 1Gi }
  env: []
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Needs the Prometheus Operator.
monitoring:
  enabled: false
  # Those by which your Prometheus selects monitors and rules.
  labels: {}
  interval: 30s
  alerts: true
  dashboard: true

# Adds a sidecar to each pod that is labelled weir-sidecar=true, or whose namespace is.
injection:
  enabled: false
  # The ConfigMap with proxy.toml, and the optional Secret, in the pod's own namespace.
  configName: weir
  # The sidecar listens on this port of 127.0.0.1, and on the next 64.
  port: 19092
  # Policy files that every sidecar loads, by name.
  policy: {}
  # The namespaces that get the policy's ConfigMap. With a policy, a sidecar starts only in these.
  namespaces: []
  # For three memory budgets of 64 MiB.
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 320Mi }
  env: []
