# A StatefulSet, since each replica needs a name of its own to give to its clients.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir-gateway
spec:
  serviceName: weir-gateway-replicas
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: weir-gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: weir-gateway, weir-metrics: "true" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: weir-gateway }
      containers:
        - name: weir
          image: weir:0.1.0
          args: [run, --only=proxy, --config=/etc/weir/proxy.toml, --log-format=json]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          ports:
            - { name: kafka, containerPort: 19092 }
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
          # For the default [limits]. docs/deployment.md has the measurements.
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1280Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: weir-config, mountPath: /etc/weir, readOnly: true }
            - { name: weir-data, mountPath: /var/lib/weir }
      volumes:
        - name: weir-config
          projected:
            sources:
              - configMap: { name: weir-gateway }
              - secret: { name: weir-gateway-tls }
              - secret: { name: weir-gateway, optional: true }
        - name: weir-data
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-gateway
spec:
  maxUnavailable: 1
  # All are unready while Kafka is down, which must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: weir-gateway }
