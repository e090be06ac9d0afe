# Adds weir to every workload that is labelled `weir-sidecar: "true"`. See ../sidecar-example.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet|Job
      labelSelector: weir-sidecar=true
