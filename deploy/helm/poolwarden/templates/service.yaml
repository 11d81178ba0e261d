apiVersion: v1
kind: Service
metadata:
  {{- include "poolwarden.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A leader that cannot read its queue is unready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "poolwarden.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ include "poolwarden.httpPort" . }}
      targetPort: http
