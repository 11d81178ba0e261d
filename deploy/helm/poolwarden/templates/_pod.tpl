{{/* What the agent's pods and the release Job's pod share. */}}

{{/* Takes the root context and a component. Our labels win over podLabels, because selectors rely on them. */}}
{{- define "poolwarden.podMetadata" -}}
{{- $root := first . -}}
{{- $own := set (include "poolwarden.identity" $root | fromYaml) "app.kubernetes.io/component" (last .) -}}
labels:
  {{- merge $own $root.Values.podLabels | toYaml | nindent 2 }}
{{- with $root.Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "poolwarden.podSecurityDefaults" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "poolwarden.securityDefaults" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* Service links are off because a Service named poolwarden would add POOLWARDEN_* variables. */}}
{{- define "poolwarden.podSpec" -}}
serviceAccountName: {{ include "poolwarden.serviceAccount" . }}
enableServiceLinks: false
securityContext:
  {{- $defaults := include "poolwarden.podSecurityDefaults" . | fromYaml }}
  {{- include "poolwarden.overlay" (list $defaults .Values.podSecurityContext) | nindent 2 }}
nodeSelector:
  {{- merge dict (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- if include "poolwarden.hostNetwork" . }}
hostNetwork: true
dnsPolicy: {{ .Values.dnsPolicy | default "ClusterFirstWithHostNet" }}
{{- else if .Values.dnsPolicy }}
dnsPolicy: {{ .Values.dnsPolicy }}
{{- end }}
{{- if not (kindIs "invalid" .Values.terminationGracePeriodSeconds) }}
terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
{{- end }}
{{- range $field := list "priorityClassName" "affinity" "tolerations" "dnsConfig" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if or .Values.webhook.templateConfigMap.name .Values.extraVolumes }}
volumes:
  {{- with .Values.webhook.templateConfigMap }}
  {{- if .name }}
  - name: webhook
    configMap:
      name: {{ .name | quote }}
      items:
        - key: {{ .key | quote }}
          path: template
  {{- end }}
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "poolwarden.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- $defaults := include "poolwarden.securityDefaults" . | fromYaml }}
  {{- include "poolwarden.overlay" (list $defaults .Values.securityContext) | nindent 2 }}
{{- with .Values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if or .Values.webhook.templateConfigMap.name .Values.extraVolumeMounts }}
volumeMounts:
  {{- if .Values.webhook.templateConfigMap.name }}
  - name: webhook
    mountPath: /etc/poolwarden/webhook
    readOnly: true
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
env:
  {{- include "poolwarden.env" . | nindent 2 }}
{{- end }}

{{/* Keyed by name, because server-side apply refuses a variable that appears twice. Later entries win. */}}
{{- define "poolwarden.env" -}}
{{- $env := dict -}}
{{- if .Values.standalone.enabled -}}
  {{- range $name, $value := .Values.standalone.env -}}
    {{- $_ := set $env $name (dict "value" (kindIs "string" $value | ternary $value (toJson $value))) -}}
  {{- end -}}
{{- end -}}
{{- $webhook := .Values.webhook -}}
{{- range $name, $value := dict
  "AWS_REGION" .Values.awsRegion
  "POOLWARDEN_KEEP_RETIREMENTS" .Values.keepRetirements
  "POOLWARDEN_WEBHOOK_URL" $webhook.url
  "POOLWARDEN_WEBHOOK_HEADERS" (and $webhook.headers (toJson $webhook.headers))
  "POOLWARDEN_WEBHOOK_PROXY" $webhook.proxy
  "POOLWARDEN_WEBHOOK_TEMPLATE" $webhook.template
  "POOLWARDEN_WEBHOOK_TEMPLATE_FILE" (and $webhook.templateConfigMap.name "/etc/poolwarden/webhook/template") -}}
  {{- if $value }}{{ $_ := set $env $name (dict "value" $value) }}{{ end -}}
{{- end -}}
{{- if $webhook.urlSecret.name -}}
  {{- $_ := set $env "POOLWARDEN_WEBHOOK_URL" (dict "valueFrom" (dict "secretKeyRef" $webhook.urlSecret)) -}}
{{- end -}}
{{- range $name, $path := dict "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" "POD_UID" "metadata.uid" -}}
  {{- $_ := set $env $name (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" $path))) -}}
{{- end -}}
{{- /* For commands run in the pod. The agent's flag beats the variable, so extraEnv must not make them differ. */ -}}
{{- $_ := set $env "POOLWARDEN_LEASE_NAME" (dict "value" (include "poolwarden.leaseName" .)) -}}
{{- $extra := list -}}
{{- range .Values.extraEnv -}}
  {{- if ne .name "POOLWARDEN_LEASE_NAME" }}{{ $_ := unset $env .name }}{{ $extra = append $extra . }}{{ end -}}
{{- end -}}
{{- $list := list -}}
{{- range $name, $source := $env }}{{ $list = append $list (set $source "name" $name) }}{{ end -}}
{{- concat $list $extra | toYaml -}}
{{- end }}

{{/* What the agent looks after. The Job must release exactly that. */}}
{{- define "poolwarden.scopeArgs" -}}
{{- range .Values.queueUrls }}
- {{ printf "--queue-url=%s" . | quote }}
{{- end }}
{{- if .Values.standalone.enabled }}
- --standalone
{{- with .Values.standalone.managedTag }}
- {{ printf "--managed-tag=%s" . | quote }}
{{- end }}
{{- with .Values.standalone.clusterName }}
- {{ printf "--cluster-name=%s" . | quote }}
{{- end }}
{{- else }}
{{- with .Values.watchNamespace }}
- --namespace={{ . }}
{{- end }}
{{- with .Values.watchFilter }}
- --watch-filter={{ . }}
{{- end }}
- --capa-namespace={{ .Values.capaNamespace }}
{{- end }}
{{- end }}
