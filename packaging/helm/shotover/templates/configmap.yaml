{{- $cassandra := .Values.cassandra }}
{{- if not $cassandra.contactPoints }}{{ fail "cassandra.contactPoints is required" }}{{ end }}
{{- if regexMatch `"token":-?[0-9.]{16}` (toJson .Values.transforms) }}
{{- fail "Helm rounds large numbers, so put each rule's token in quotes" }}
{{- end }}
{{- $sink := dict
  "first_contact_points" $cassandra.contactPoints
  "data_center" (required "cassandra.dataCenter is required" $cassandra.dataCenter)
  "rack" "${RACK}"
  "advertise" "${POD_IP}"
  "siblings" (include "shotover.host" .)
}}
{{- $source := dict
  "name" "cassandra"
  "listen_addr" (printf "%s:%v" .Values.bindAddress .Values.ports.cql)
  "chain" (append .Values.transforms (dict "CassandraSinkCluster" (mergeOverwrite $sink .Values.sink)))
}}
{{- $config := dict "observability_interface" (printf "%s:%v" .Values.bindAddress .Values.ports.http) }}
{{- with .Values.tokenSecret }}
{{- $_ := set $config "observability" (dict "token_file" (printf "secrets/%s/token" .)) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "shotover.name" . }}
  labels: {{- include "shotover.labels" . | nindent 4 }}
data:
  topology.yaml: |
    {{- dict "sources" (list (dict "Cassandra" (mergeOverwrite $source .Values.source))) | toYaml | nindent 4 }}
  config.yaml: |
    {{- mergeOverwrite $config .Values.config | toYaml | nindent 4 }}
