# The defaults of the chart's first release, for deploy/check. Add no value here.
queueUrls: []
awsRegion: ""
awsRate: 20
resyncPeriod: 60s
sharedQueue: false
dryRun: false
logLevel: info
logFormat: text
watchNamespace: ""
watchFilter: ""
capaNamespace: capa-system
standalone:
  enabled: false
  managedTag: ""
  clusterName: ""
  env: {}
webhook:
  url: ""
  urlSecret:
    name: ""
    key: url
  headers: {}
  proxy: ""
  template: ""
  templateConfigMap:
    name: ""
    key: template
image:
  repository: poolwarden
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
fullnameOverride: ""
serviceAccount:
  create: true
  name: ""
  annotations: {}
replicas: 2
podDisruptionBudget:
  enabled: true
priorityClassName: system-cluster-critical
resources:
  requests:
    cpu: 50m
    memory: 128Mi
nodeSelector: {}
affinity: {}
tolerations: []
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
ipv6: false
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
