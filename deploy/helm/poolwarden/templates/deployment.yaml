apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "poolwarden.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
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
            {{- /* Holding a Lease is a write, and a dry run makes none. */}}
            - --dry-run
            {{- else }}
            - --leader-elect
            - --lease-name={{ include "poolwarden.fullname" . }}
            {{- end }}
            {{- if .Values.sharedQueue }}
            - --shared-queue
            {{- end }}
            {{- if eq .Values.rolloutScope "fleet" }}
            - --rollout-scope=fleet
            {{- end }}
            - --http-addr={{ if .Values.ipv6 }}[::]{{ end }}:8080
            - --resync-period={{ .Values.resyncPeriod }}
            - --aws-rate={{ int .Values.awsRate }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "poolwarden.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
