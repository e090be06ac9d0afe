{{/*
These templates take one dictionary:
  root        the chart's context
  values      the values of the gateway, the topologies or the injection
  name        the name of the workload, and of its ConfigMap and its optional Secret
  policyName  the same for its policy
  args, env, ports, secrets  what this kind of container adds
*/}}

{{- define "weir.container" -}}
name: weir
{{- with .root.Values.image }}
image: {{ printf "%s:%s" .repository (.tag | default $.root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
args:
  - run
  - --config=/etc/weir/proxy.toml
  - --log-format=json
  {{- range .args }}
  - {{ . | quote }}
  {{- end }}
env:
  - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
  - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
  {{- if .values.policy }}
  {{- /* Unlike a flag, it also holds for the commands of kubectl exec. */}}
  - { name: WEIR_INCLUDE, value: /etc/weir-policy/*.toml }
  {{- end }}
  {{- $given := dict }}
  {{- range .values.env }}
  {{- $_ := set $given .name true }}
  {{- end }}
  {{- range $name, $value := .env }}
  {{- if not (hasKey $given $name) }}
  - {{ dict "name" $name "value" $value | toJson }}
  {{- end }}
  {{- end }}
  {{- range .values.env }}
  - {{ toJson . }}
  {{- end }}
ports:
  {{- range .ports }}
  - {{ toJson . }}
  {{- end }}
  - { name: weir-admin, containerPort: 9190 }
startupProbe:
  httpGet: { path: /healthz, port: weir-admin }
  periodSeconds: 1
  failureThreshold: 60
readinessProbe:
  httpGet: { path: /readyz, port: weir-admin }
  timeoutSeconds: 8
livenessProbe:
  httpGet: { path: /healthz, port: weir-admin }
  timeoutSeconds: 5
resources: {{ .values.resources | default dict | toJson }}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
volumeMounts:
  - { name: weir-config, mountPath: /etc/weir, readOnly: true }
  - { name: weir-data, mountPath: /var/lib/weir }
  {{- if .values.policy }}
  - { name: weir-policy, mountPath: /etc/weir-policy, readOnly: true }
  {{- end }}
{{- end }}

{{- define "weir.volumes" -}}
- name: weir-config
  projected:
    sources:
      - configMap: { name: {{ .name | quote }} }
      {{- range .secrets }}
      - secret: { name: {{ . | quote }} }
      {{- end }}
      - secret: { name: {{ .name | quote }}, optional: true }
- name: weir-data
  emptyDir: {}
{{- if .values.policy }}
- name: weir-policy
  projected:
    sources:
      - configMap: { name: {{ .policyName }} }
      - secret: { name: {{ .policyName }}, optional: true }
{{- end }}
{{- end }}

{{/* The part of a workload's spec that the gateway and the topologies share. It also takes `annotations`. */}}
{{- define "weir.replicas" -}}
{{- $selector := dict "app.kubernetes.io/name" .name -}}
replicas: {{ .values.replicas }}
selector:
  matchLabels: {{ toJson $selector }}
template:
  metadata:
    labels: {{ merge (dict "weir-metrics" "true") $selector (.values.podLabels | default dict) | toJson }}
    {{- with merge (dict) (.annotations | default dict) (.values.podAnnotations | default dict) }}
    annotations: {{ toJson . }}
    {{- end }}
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    {{- with .root.Values.imagePullSecrets }}
    imagePullSecrets: {{ toJson . }}
    {{- end }}
    {{- range $key, $value := pick .values "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
    {{- with $value }}
    {{ $key }}: {{ toJson . }}
    {{- end }}
    {{- end }}
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{ toJson $selector }}
    containers:
      - {{ include "weir.container" . | indent 8 | trim }}
    volumes: {{- include "weir.volumes" . | nindent 6 }}
{{- end }}

{{/* A workload's ConfigMaps and its disruption budget. */}}
{{- define "weir.companions" -}}
apiVersion: v1
kind: ConfigMap
{{ include "weir.metadata" . }}
data: {{- dict "proxy.toml" .values.config | toYaml | nindent 2 }}
{{- if .values.policy }}
---
apiVersion: v1
kind: ConfigMap
{{ include "weir.metadata" (dict "root" .root "name" .policyName) }}
data: {{- toYaml .values.policy | nindent 2 }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "weir.metadata" . }}
spec:
  maxUnavailable: 1
  # All are unready while Kafka is down, which must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: {{ .name }} }
{{- end }}
