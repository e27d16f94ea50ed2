image:
  # Required. Build it from the Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

cassandra:
  # Required: HOST or HOST:PORT of a few nodes, or of their Service.
  contactPoints: []
  # Required, as `nodetool status` shows it.
  dataCenter: ""
  # A Secret with the keys `username` and `password`. Needed if the cluster asks for a login.
  credentialsSecret: ""

# Required. Each gets a Deployment and an autoscaler, and can have a nodeSelector, affinity and tolerations:
#   - name: rack1
#     nodeSelector: { topology.kubernetes.io/zone: eu-west-1a }
racks: []

# For each rack. Without the autoscaler there are always minReplicas.
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  # Of the CPU request.
  targetCpuPercent: 60

coreThreads: 1
resources:
  requests: { cpu: "1", memory: 512Mi }
  limits: { memory: 512Mi }

# The chain ahead of the sink, and further keys of the source, the sink and config.yaml. A change reaches every proxy
# with no restart.
transforms: []
source: {}
sink: {}
config:
  main_log_level: info

# A Secret with the key `token`, which then guards the status page and the metrics.
tokenSecret: ""
# Further Secrets. A key that names a file finds each under secrets/NAME/.
secrets: []
# Further volumes, such as one for an audit log.
volumes: []
volumeMounts: []
env: []

ports: { cql: 9042, http: 9001 }
# "[::]" for IPv6.
bindAddress: 0.0.0.0
# How long a stopping proxy waits for drivers to move to the others.
leaveSeconds: 10
# How long a new pod must be ready before an old one is stopped. It must outlast the DNS cache, which is usually 30 s.
minReadySeconds: 40
# Of all racks together, while Kubernetes nodes are drained.
maxUnavailable: 1
podAnnotations: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
