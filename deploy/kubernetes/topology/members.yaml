# The members share the slots through leases in Kafka, which also holds their state.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-topology
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: weir-topology }
  template:
    metadata:
      labels: { app.kubernetes.io/name: weir-topology, weir-metrics: "true" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: weir-topology }
      containers:
        - name: weir
          image: weir:0.1.0
          args: [run, --only=topologies, --config=/etc/weir/proxy.toml, --log-format=json]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
          ports:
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
          # For the state_cache in proxy.toml. docs/deployment.md has the measurements.
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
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
              - configMap: { name: weir-topology }
              - secret: { name: weir-topology, optional: true }
        # It holds the state that does not fit into state_cache. Kafka has all of it too.
        - name: weir-data
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir-topology
spec:
  maxUnavailable: 1
  # All are unready while Kafka is down, which must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: weir-topology }
