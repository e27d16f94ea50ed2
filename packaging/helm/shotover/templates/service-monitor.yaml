{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "shotover.name" . }}
  labels: {{- merge (include "shotover.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # The alert rules expect the job `shotover`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "shotover.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.tokenSecret }}
      authorization:
        credentials: { name: {{ quote . }}, key: token }
      {{- end }}
{{- end }}
