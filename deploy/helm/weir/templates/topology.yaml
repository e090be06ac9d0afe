{{- if .Values.topology.enabled }}
{{- $values := .Values.topology }}
{{- $name := print (include "weir.name" .) "-topology" }}
{{- $pod := dict "root" . "values" $values "name" $name "policyName" (print $name "-policy") }}
{{- $_ := set $pod "args" (list "--only=topologies") }}
{{- /* A change of the files replaces the members one by one. */}}
{{- $_ = set $pod "annotations" (dict "checksum/config" (list $values.config $values.policy | toJson | sha256sum)) }}
{{ include "weir.companions" $pod }}
---
# The members share the slots through leases in Kafka, which also holds their state.
apiVersion: apps/v1
kind: Deployment
{{ include "weir.metadata" $pod }}
spec:
  {{- include "weir.replicas" $pod | nindent 2 }}
{{- end }}
