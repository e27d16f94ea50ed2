# Its name leads to every ready proxy: drivers start from it, and the proxies find each other by it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shotover.name" . }}
  labels: {{- include "shotover.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "shotover.selector" . | nindent 4 }}
  ports:
    - { name: cql, port: {{ .Values.ports.cql }} }
    - { name: http, port: {{ .Values.ports.http }} }
