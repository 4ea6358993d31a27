apiVersion: v1
kind: Namespace
metadata:
  name: paddock
  labels:
    # For the runners. Fronts meet the level "restricted".
    pod-security.kubernetes.io/enforce: privileged
