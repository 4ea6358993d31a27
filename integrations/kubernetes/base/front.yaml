apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-front
spec:
  # No replicas: that is the autoscaler's, and an apply would undo its work.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: paddock
      app.kubernetes.io/component: front
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: paddock-front
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: front
          image: paddock
          args: [front]
          env:
            - name: PADDOCK_HOME
              value: /etc/paddock
          ports:
            - name: http
              containerPort: 7433
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 1Gi
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
          # Not /healthz: a restart mends nothing that is wrong with the runners or the API.
          livenessProbe:
            tcpSocket:
              port: http
          lifecycle:
            preStop:
              # Until every node has stopped sending it new connections.
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - name: config
              mountPath: /etc/paddock
            - name: key
              mountPath: /run/secrets/paddock
      volumes:
        - name: config
          configMap:
            name: paddock-config
        - name: key
          secret:
            secretName: paddock-cluster-key
            defaultMode: 288  # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: paddock
spec:
  selector:
    app.kubernetes.io/name: paddock
    app.kubernetes.io/component: front
  ports:
    - name: http
      port: 7433
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-front
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paddock-front
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paddock-front
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paddock-front
subjects:
  - kind: ServiceAccount
    name: paddock-front
