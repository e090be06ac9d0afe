{{- if .Values.gateway.enabled }}
{{- $values := .Values.gateway }}
{{- $name := print (include "weir.name" .) "-gateway" }}
{{- $pod := dict "root" . "values" $values "name" $name "policyName" (print $name "-policy") }}
{{- $_ := set $pod "args" (list "--only=proxy") }}
{{- $_ = set $pod "env" (dict "POD_DOMAIN" (printf "%s-replicas.%s.svc" $name .Release.Namespace)) }}
{{- $_ = set $pod "ports" (list (dict "name" "kafka" "containerPort" 19092)) }}
{{- if $values.tls.enabled }}
{{- $_ = set $pod "secrets" (list ($values.tls.secretName | default (print $name "-tls"))) }}
{{- end }}
{{ include "weir.companions" $pod }}
---
# A StatefulSet, since each replica needs a name of its own to give to its clients.
apiVersion: apps/v1
kind: StatefulSet
{{ include "weir.metadata" $pod }}
spec:
  serviceName: {{ $name }}-replicas
  podManagementPolicy: Parallel
  {{- include "weir.replicas" $pod | nindent 2 }}
---
# What clients bootstrap from. Some come back to it for metadata, and must get the same replica.
apiVersion: v1
kind: Service
{{ include "weir.metadata" $pod }}
spec:
  selector: { app.kubernetes.io/name: {{ $name }} }
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: { timeoutSeconds: 86400 }
  ports:
    - { name: kafka, port: 19092, targetPort: kafka }
---
# Gives each replica its name, also while it is not ready, since resolvers remember that a name is missing.
apiVersion: v1
kind: Service
{{ include "weir.metadata" (dict "root" . "name" (print $name "-replicas")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: {{ $name }} }
  ports:
    - { name: kafka, port: 19092, targetPort: kafka }
{{- if $values.external.enabled }}
{{- range until (int $values.replicas) }}
---
# It must pass TLS through, and not end it.
apiVersion: v1
kind: Service
{{ include "weir.metadata" (dict "root" $ "name" (printf "%s-%d" $name .)) }}
  {{- with $values.external.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: LoadBalancer
  selector: { statefulset.kubernetes.io/pod-name: {{ $name }}-{{ . }} }
  ports:
    - { name: kafka, port: {{ $values.external.port }}, targetPort: kafka }
{{- end }}
{{- end }}
{{- end }}
