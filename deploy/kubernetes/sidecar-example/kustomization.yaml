apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - shop.yaml
components:
  - ../sidecar
configMapGenerator:
  - name: weir
    files: [proxy.toml]
    # The name stays, so a change is reloaded and restarts no pod.
    options: { disableNameSuffixHash: true }
