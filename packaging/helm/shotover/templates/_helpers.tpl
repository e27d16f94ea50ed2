{{- define "shotover.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) }}
{{- $name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "shotover.host" -}}
{{ include "shotover.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "shotover.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shotover.labels" -}}
{{ include "shotover.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A rack's name as Kubernetes allows it. One that had to change gets a digest, so that no two collide. */}}
{{- define "shotover.rack" -}}
{{- $name := required "each of racks needs a name" .name | toString }}
{{- $allowed := regexReplaceAll "[^a-z0-9]+" (lower $name) "-" | trunc 40 | trimAll "-" }}
{{- eq $allowed $name | ternary $name (printf "%s-%s" $allowed (sha256sum $name | trunc 6) | trimPrefix "-") }}
{{- end }}
