# What clients bootstrap from. The replica that answers names only itself from then on.
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway
spec:
  selector: { app.kubernetes.io/name: weir-gateway }
  # Some clients go back to the bootstrap address for metadata, and must get the same replica.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: { timeoutSeconds: 86400 }
  ports:
    - { name: kafka, port: 19092, targetPort: kafka }
---
# Gives each replica its name. That leads straight to the pod, so the brokers' ports need no listing.
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway-replicas
spec:
  clusterIP: None
  # Resolvers remember that a name is missing, which would keep clients from a replica that is back.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: weir-gateway }
  ports:
    - { name: kafka, port: 19092, targetPort: kafka }
