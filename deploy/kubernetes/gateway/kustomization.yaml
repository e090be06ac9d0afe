apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - replicas.yaml
  - services.yaml
configMapGenerator:
  - name: weir-gateway
    files: [proxy.toml]
    # The name stays, so a change is reloaded and restarts no pod.
    options: { disableNameSuffixHash: true }
