# Your own overlay: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: paddock
resources:
  - ../base
  # - ingress.yaml

images:
  - name: paddock
    newName: registry.example.org/paddock
    newTag: 0.1.0

# A change of one with a hash in its name replaces the pods. The others apply without a restart.
configMapGenerator:
  - name: paddock-config
    files: [config.json]
  - name: paddock-policies
    files: [policies/evaluation.json]
    options: &followed
      disableNameSuffixHash: true

# make-secrets.sh writes these files.
secretGenerator:
  - name: paddock-cluster-key
    files: [private/cluster.key]
  - name: paddock-bucket
    envs: [private/bucket.env]
  - name: paddock-tokens
    files: [private/tokens.json]
    options: *followed
  - name: paddock-secrets
    files: [private/secrets.json]
    options: *followed
