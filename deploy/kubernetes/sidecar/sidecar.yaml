# A native sidecar: it starts before the application, and stops only after it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any-workload
spec:
  template:
    metadata:
      labels:
        weir-metrics: "true"
    spec:
      initContainers:
        - name: weir
          image: weir:0.1.0
          restartPolicy: Always
          args: [run, --only=proxy, --config=/etc/weir/proxy.toml, --log-format=json]
          env:
            # The default is one for each of the node's cores.
            - { name: TOKIO_WORKER_THREADS, value: "2" }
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
          # For the [limits] of ../sidecar-example/proxy.toml. docs/deployment.md has the measurements.
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 320Mi }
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
              - configMap: { name: weir }
              - secret: { name: weir, optional: true }
        # The journal must outlive a crash of the container, but not the pod, whose producers end with it.
        - name: weir-data
          emptyDir: {}
