# Paddock on Kubernetes: see docs/kubernetes.md. An overlay, such as ../example, names the image and
# gives the ConfigMaps and Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: paddock
resources:
  - namespace.yaml
  - runner.yaml
  - front.yaml
  - network.yaml
  - scaling.yaml
