apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - members.yaml
# The name ends in a hash of the file, so a change replaces the members one by one.
configMapGenerator:
  - name: weir-topology
    files: [proxy.toml]
