# docs/install.md describes every value.

# Required: the SQS queues to read.
queueUrls: []
awsRegion: ""
awsRate: 20
resyncPeriod: 60s
# How long a finished Retirement is kept.
keepRetirements: 24h
sharedQueue: false
dryRun: false
logLevel: info
logFormat: text
# How far rollout.after and the shared canary of a new image reach: namespace or fleet.
# With fleet, a pool in one namespace can stall the rollouts of another.
rolloutScope: namespace

# Cluster API mode only.
watchNamespace: ""
watchFilter: ""
capaNamespace: capa-system

standalone:
  enabled: false
  # Empty leaves it to MANAGED_TAG in env, and then to aws-node-termination-handler/managed.
  managedTag: ""
  clusterName: ""
  # Grants what a surge needs: patch on every pod, and list and watch on Deployments. See docs/security.md.
  allowSurge: true
  # aws-node-termination-handler's variables, such as TAINT_NODE: true.
  env: {}

webhook:
  # Set url or urlSecret.name, not both.
  url: ""
  urlSecret:
    name: ""
    key: url
  headers: {}
  proxy: ""
  # Set template or templateConfigMap.name, not both.
  template: ""
  templateConfigMap:
    name: ""
    key: template

# "make publish" sets the repository in the chart that it pushes. From a checkout, set it yourself.
image:
  repository: poolwarden
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

fullnameOverride: ""
serviceAccount:
  create: true
  # Empty means the release's full name. The IAM role's trust is tied to it.
  name: ""
  annotations: {}

replicas: 2
podDisruptionBudget:
  enabled: true
# Empty means one pod at a time: the new one first, or with hostNetwork the old one first.
strategy: {}
priorityClassName: system-cluster-critical
# No limit: memory grows with the fleet, and a killed agent sends no heartbeats.
resources:
  requests:
    cpu: 50m
    memory: 128Mi
# Merged over kubernetes.io/os: linux. The packaged chart adds its image's architecture.
nodeSelector: {}
affinity: {}
tolerations: []
# A constraint without a labelSelector gets the agent's. ScheduleAnyway lets a small cluster run both replicas.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
podLabels: {}
podAnnotations: {}
extraEnv: []
extraArgs: []
extraVolumes: []
extraVolumeMounts: []
# Both are merged over the restricted defaults in templates/_pod.tpl. "" removes a field.
podSecurityContext: {}
securityContext: {}
terminationGracePeriodSeconds: null
# The liveness probe's timings, such as periodSeconds.
probes: {}

# Each replica then needs a node of its own, on which httpPort is free.
hostNetwork: false
# aws-node-termination-handler's name for hostNetwork. Either turns it on.
useHostNetwork: false
# For probes and metrics.
httpPort: 8080
# Empty means ClusterFirst, or ClusterFirstWithHostNet with hostNetwork.
dnsPolicy: ""
dnsConfig: {}
# For pods with only an IPv6 address.
ipv6: false

# Runs "poolwarden release" before an uninstall. Without it, finalizers and hooks outlive the agent.
releaseHook:
  enabled: true
  timeout: 10m

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
