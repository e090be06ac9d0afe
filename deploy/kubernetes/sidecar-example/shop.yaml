# Stands for your workload. Only the label `weir-sidecar` and the bootstrap address are for weir.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels:
    weir-sidecar: "true"
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: shop }
  template:
    metadata:
      labels: { app.kubernetes.io/name: shop }
    spec:
      containers:
        - name: shop
          image: shop:1.0.0
          env:
            - { name: KAFKA_BOOTSTRAP_SERVERS, value: "127.0.0.1:19092" }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
