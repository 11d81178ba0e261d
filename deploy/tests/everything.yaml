# Turns on every optional part of the chart, for deploy/check.
queueUrls:
  - https://sqs.eu-west-1.amazonaws.com/123456789012/poolwarden
  - https://sqs.us-east-1.amazonaws.com/123456789012/poolwarden
awsRegion: eu-west-1
watchNamespace: fleet
watchFilter: blue
resyncPeriod: 1m30s
keepRetirements: 72h
sharedQueue: true
logFormat: json
rolloutScope: fleet
ipv6: true
fullnameOverride: warden
standalone:
  managedTag: managed
  clusterName: prod
  env: {TAINT_NODE: true, HEARTBEAT_UNTIL: 172800, TAINT_EFFECT: NoExecute, AWS_REGION: us-east-1}
webhook:
  urlSecret: {name: chat}
  headers: {Content-Type: application/json}
  proxy: http://proxy.example.com:3128
  templateConfigMap: {name: chat}
image: {repository: example.com/poolwarden, tag: test, pullSecrets: [{name: pull}]}
serviceAccount:
  name: aws-node-termination-handler
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/poolwarden"}
nodeSelector: {role: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: spot, operator: DoesNotExist}]
# The second label must not make the release Job's pod match the agent's selectors.
podLabels: {team: platform, app.kubernetes.io/component: agent}
podAnnotations: {team: platform}
extraEnv: [{name: AWS_USE_FIPS_ENDPOINT, value: "true"}]
extraVolumes: [{name: ca, configMap: {name: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /etc/ca, readOnly: true}]
hostNetwork: true
httpPort: 9464
dnsPolicy: Default
dnsConfig: {options: [{name: ndots, value: "2"}]}
podSecurityContext: {runAsUser: 1000680000, runAsGroup: 0, fsGroup: null}
securityContext: {readOnlyRootFilesystem: false, capabilities: {add: [NET_BIND_SERVICE]}}
strategy: {type: Recreate}
terminationGracePeriodSeconds: 60
probes: {initialDelaySeconds: 5}
serviceMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {enabled: true, labels: {release: monitoring}}
dashboard: {enabled: true, annotations: {grafana_folder: Platform}}
