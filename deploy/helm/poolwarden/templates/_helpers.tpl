{{- define "poolwarden.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "poolwarden.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "poolwarden.fullname" .) -}}
{{- end }}

{{- define "poolwarden.identity" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The component keeps the release Job's pod out of the Deployment, the budget and the Service. */}}
{{- define "poolwarden.selector" -}}
{{ include "poolwarden.identity" . }}
app.kubernetes.io/component: agent
{{- end }}

{{- define "poolwarden.labels" -}}
{{ include "poolwarden.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "poolwarden.metadata" -}}
name: {{ include "poolwarden.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "poolwarden.labels" . | nindent 2 }}
{{- end }}

{{/* Non-empty in a dry run, which aws-node-termination-handler's variable can also ask for. */}}
{{- define "poolwarden.dryRun" -}}
{{- $variable := get .Values.standalone.env "DRY_RUN" | toString | lower -}}
{{- if or .Values.dryRun (and .Values.standalone.enabled (has $variable (list "1" "t" "true"))) }}true{{ end -}}
{{- end }}

{{/* Non-empty on the host's network. */}}
{{- define "poolwarden.hostNetwork" -}}
{{- if or .Values.hostNetwork .Values.useHostNetwork }}true{{ end -}}
{{- end }}

{{- define "poolwarden.httpPort" -}}
{{- .Values.httpPort | default 8080 | int -}}
{{- end }}

{{/* The full name, unless extraArgs has --lease-name=NAME or --lease-name NAME. */}}
{{- define "poolwarden.leaseName" -}}
{{- $name := include "poolwarden.fullname" . -}}
{{- $previous := "" -}}
{{- range .Values.extraArgs -}}
  {{- if or (hasPrefix "--lease-name=" .) (eq $previous "--lease-name") }}{{ $name = trimPrefix "--lease-name=" . }}{{ end -}}
  {{- $previous = . -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/*
Takes our defaults and a user's map, which may be absent, and merges them. "" or null removes a field;
Helm 3 loses a null when it reuses values.
Defaults in values.yaml would be lost under "helm upgrade --reuse-values".
*/}}
{{- define "poolwarden.overlay" -}}
{{- $given := last . | default dict -}}
{{- $merged := mergeOverwrite (first .) $given -}}
{{- range $field, $value := $given -}}
  {{- if has (toJson $value) (list `""` "null") }}{{ $_ := unset $merged $field }}{{ end -}}
{{- end -}}
{{- toYaml $merged -}}
{{- end }}
