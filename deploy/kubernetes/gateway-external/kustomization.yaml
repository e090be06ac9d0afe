# The gateway, for clients outside the cluster. Brokers are told apart by SNI, so a replica needs one port.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../gateway
  - load-balancers.yaml
configMapGenerator:
  - name: weir-gateway
    behavior: replace
    files: [proxy.toml]
    options: { disableNameSuffixHash: true }
