# Runners take connections from fronts, and from namespaces that are labelled for monitoring.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: paddock-runner
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: paddock
      app.kubernetes.io/component: runner
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: paddock
              app.kubernetes.io/component: front
        - namespaceSelector:
            matchLabels:
              paddock-monitoring: "true"
      ports:
        - port: 7433
