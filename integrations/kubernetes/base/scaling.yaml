apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: paddock-runner
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: paddock-runner
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
    - type: Resource
      resource:
        name: memory
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    # A runner that goes moves its sandboxes, which ends their processes. So they go late, and each
    # has all of its grace period before the next.
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - type: Pods
          value: 1
          periodSeconds: 900
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: paddock-front
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: paddock-front
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paddock-runner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock
      app.kubernetes.io/component: runner
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: paddock-front
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock
      app.kubernetes.io/component: front
