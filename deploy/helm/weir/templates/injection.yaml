{{- if .Values.injection.enabled }}
{{- $values := .Values.injection }}
{{- $name := print (include "weir.name" .) "-sidecar" }}
{{- $address := printf "127.0.0.1:%d" (int $values.port) }}
{{- $pod := dict "root" . "values" $values "name" $values.configName "policyName" (print $name "-policy") }}
{{- $_ := set $pod "args" (list "--only=proxy" (print "--listen=" $address)) }}
{{- /* The default is a thread for each of the node's cores. */}}
{{- $_ = set $pod "env" (dict "TOKIO_WORKER_THREADS" "2") }}
{{- $sidecar := set (include "weir.container" $pod | fromYaml) "restartPolicy" "Always" }}
{{- $isStable := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- $api := print "admissionregistration.k8s.io/" (ternary "v1" "v1beta1" $isStable) }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "weir.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  matchConditions:
    - name: has-no-weir
      expression: >-
        !object.spec.containers.exists(c, c.name == "weir") &&
        !object.spec.?initContainers.orValue([]).exists(c, c.name == "weir")
  # A pod that should have the sidecar must not start without it.
  failurePolicy: Fail
  reinvocationPolicy: Never
  mutations:
    {{- range list "containers" "initContainers" }}
    - patchType: JSONPatch
      jsonPatch:
        # The variable comes first, so that others can refer to it, and replaces one that would lead round weir.
        expression: >-
          object.spec.?{{ . }}.orValue([]).transformList(index, container, JSONPatch{
            op: "add",
            path: "/spec/{{ . }}/" + string(index) + "/env",
            value: [dyn({"name": "KAFKA_BOOTSTRAP_SERVERS", "value": "{{ $address }}"})] +
              container.?env.orValue([]).filter(variable, variable.name != "KAFKA_BOOTSTRAP_SERVERS")
          })
    {{- end }}
    - patchType: JSONPatch
      jsonPatch:
        # JSON Patch cannot add to a list or a map that is missing.
        expression: >-
          (has(object.metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}]) +
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}]) +
          [
            JSONPatch{op: "add", path: "/metadata/labels/weir-metrics", value: "true"},
            {{- range include "weir.volumes" $pod | fromYamlArray }}
            JSONPatch{op: "add", path: "/spec/volumes/-", value: {{ include "weir.cel" . }}},
            {{- end }}
            JSONPatch{op: "add", path: "/spec/initContainers/0", value: {{ include "weir.cel" $sidecar }}}
          ]
    - patchType: JSONPatch
      jsonPatch:
        # The sidecar would inherit root from the pod, and the kubelet would then refuse to start it.
        expression: >-
          object.spec.?securityContext.?runAsUser == optional.of(0)
            ? [JSONPatch{op: "add", path: "/spec/initContainers/0/securityContext/runAsUser", value: 65532}]
            : []
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-by-pod
  labels: {{- include "weir.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  matchResources:
    objectSelector:
      matchLabels: { weir-sidecar: "true" }
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-by-namespace
  labels: {{- include "weir.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  matchResources:
    namespaceSelector:
      matchLabels: { weir-sidecar: "true" }
    # A pod with "false" has opted out, and one with "true" has the other binding.
    objectSelector:
      matchExpressions:
        - { key: weir-sidecar, operator: NotIn, values: ["true", "false"] }
{{- if $values.policy }}
{{- range $values.namespaces }}
---
apiVersion: v1
kind: ConfigMap
{{ include "weir.metadata" (dict "root" $ "name" $pod.policyName "namespace" .) }}
data: {{- toYaml $values.policy | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
