apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: paddock-runner
spec:
  # No replicas: that is the autoscaler's, and an apply would undo its work.
  serviceName: paddock-runner
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: paddock
      app.kubernetes.io/component: runner
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The time that `paddock drain` has to move all of a runner's sandboxes to the bucket.
      terminationGracePeriodSeconds: 900
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: runner
          image: paddock
          # Some provisioners let everyone write to a new volume, and Paddock refuses such a folder.
          # With exec it is alone in the container's cgroup, which it needs to divide that.
          command: [sh, -c, chmod 0755 /var/lib/paddock && exec paddock serve]
          envFrom:
            - secretRef:
                name: paddock-bucket
          ports:
            - name: http
              containerPort: 7433
          securityContext:
            # It mounts, makes cgroups and loop devices, and loads eBPF programs.
            privileged: true
            runAsUser: 0
          resources:
            requests:
              cpu: 2
              memory: 8Gi
            limits:
              # Sandboxes get 90% of this. Each has a CPU limit of its own.
              memory: 8Gi
          startupProbe:
            httpGet: &health
              path: /healthz
              port: http
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
            # A failed probe also runs the preStop hook, whose drain would wait on a hung daemon.
            terminationGracePeriodSeconds: 60
          readinessProbe:
            httpGet: *health
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since a restart ends every process in the runner's sandboxes.
          livenessProbe:
            httpGet: *health
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 15
            terminationGracePeriodSeconds: 60
          lifecycle:
            preStop:
              exec:
                command: [paddock, drain, --timeout, 14m]
          volumeMounts:
            - name: state
              mountPath: /var/lib/paddock
            - name: config
              mountPath: /etc/paddock
            - name: policies
              mountPath: /etc/paddock/policies
            - name: secrets
              mountPath: /run/secrets/paddock
      volumes:
        - name: config
          configMap:
            name: paddock-config
        - name: policies
          configMap:
            name: paddock-policies
            optional: true
        - name: secrets
          projected:
            defaultMode: 256  # 0400
            sources:
              - secret:
                  name: paddock-cluster-key
              - secret:
                  name: paddock-tokens
              - secret:
                  name: paddock-secrets
                  optional: true
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
---
# For monitoring. Fronts find runners through the API.
apiVersion: v1
kind: Service
metadata:
  name: paddock-runner
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: paddock
    app.kubernetes.io/component: runner
  ports:
    - name: http
      port: 7433
