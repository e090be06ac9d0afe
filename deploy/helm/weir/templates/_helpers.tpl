{{/* The prefix of the release's names. It leaves room for a suffix within the 52 characters of a StatefulSet's. */}}
{{- define "weir.name" -}}
{{- ternary .Release.Name (print .Release.Name "-weir") (contains "weir" .Release.Name) | trunc 43 | trimSuffix "-" -}}
{{- end }}

{{- define "weir.labels" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* An object's metadata. It takes `root`, `name`, and optionally `namespace` and `labels`. */}}
{{- define "weir.metadata" -}}
metadata:
  name: {{ .name }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  labels: {{- merge (dict) (.labels | default dict) (include "weir.labels" .root | fromYaml) | toYaml | nindent 4 }}
{{- end }}

{{/* A value as a CEL literal. Kubernetes wants all items of a literal to have one type, so each is dyn. */}}
{{- define "weir.cel" -}}
{{- $items := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- $items = append $items (printf "%s: dyn(%s)" (toJson $key) (include "weir.cel" $value)) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $items) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $items = append $items (printf "dyn(%s)" (include "weir.cel" .)) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}
