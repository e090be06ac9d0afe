# One for each replica. They must pass TLS through, and not end it.
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway-0
spec:
  type: LoadBalancer
  selector: { statefulset.kubernetes.io/pod-name: weir-gateway-0 }
  ports:
    - { name: kafka, port: 9093, targetPort: kafka }
---
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway-1
spec:
  type: LoadBalancer
  selector: { statefulset.kubernetes.io/pod-name: weir-gateway-1 }
  ports:
    - { name: kafka, port: 9093, targetPort: kafka }
