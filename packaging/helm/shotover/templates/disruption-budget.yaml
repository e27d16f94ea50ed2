apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shotover.name" . }}
  labels: {{- include "shotover.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "shotover.selector" . | nindent 6 }}
