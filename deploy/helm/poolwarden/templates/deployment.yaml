apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "poolwarden.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.strategy }}
    {{- toYaml .Values.strategy | nindent 4 }}
    {{- else if include "poolwarden.hostNetwork" . }}
    {{- /* An extra pod would wait for ever where the old ones hold the port on every node that fits. */}}
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
    {{- else }}
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels:
      {{- include "poolwarden.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "poolwarden.podMetadata" (list . "agent") | nindent 6 }}
    spec:
      {{- include "poolwarden.podSpec" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $selector := dict "matchLabels" (include "poolwarden.selector" $ | fromYaml) }}
        {{- range . }}
        {{- set (deepCopy .) "labelSelector" (.labelSelector | default $selector) | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: poolwarden
          args:
            - run
            {{- include "poolwarden.scopeArgs" . | trim | nindent 12 }}
            {{- if include "poolwarden.dryRun" . }}
            - --dry-run
            {{- end }}
            {{- if .Values.sharedQueue }}
            - --shared-queue
            {{- end }}
            {{- if eq .Values.rolloutScope "fleet" }}
            - --rollout-scope=fleet
            {{- end }}
            - --http-addr={{ if .Values.ipv6 }}[::]{{ end }}:{{ include "poolwarden.httpPort" . }}
            - --resync-period={{ .Values.resyncPeriod }}
            - --aws-rate={{ int .Values.awsRate }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- /* Last, so that extraArgs cannot turn it off. Holding a Lease is a write, and a dry run makes none. */}}
            {{- if not (include "poolwarden.dryRun" .) }}
            - --leader-elect
            - --lease-name={{ include "poolwarden.leaseName" . }}
            {{- end }}
          {{- include "poolwarden.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ include "poolwarden.httpPort" . }}
              {{- if include "poolwarden.hostNetwork" . }}
              hostPort: {{ include "poolwarden.httpPort" . }}
              {{- end }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            {{- include "poolwarden.overlay" (list (dict "periodSeconds" 10 "timeoutSeconds" 5) .Values.probes) | nindent 12 }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
