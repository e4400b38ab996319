# An app with natslock as a native sidecar (Kubernetes 1.29 or later): it starts before the app and stops after it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: app }
  template:
    metadata:
      labels: { app.kubernetes.io/name: app }
    spec:
      # A Service named natslock would otherwise add NATSLOCK_ variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The socket gets this group, and so do the processes of both containers.
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: natslock
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
      initContainers:
        - name: natslock
          image: natslock
          restartPolicy: Always
          envFrom:
            - configMapRef: { name: natslock }
          env:
            - { name: NATSLOCK_EMBEDDED, value: "false" }
            - { name: NATSLOCK_SOCKET, value: /run/natslock/natslock.sock }
            - { name: NATSLOCK_HTTP_LISTEN, value: ":9464" }
            - { name: NATSLOCK_LOG_FORMAT, value: json }
            - name: NATSLOCK_NATS_PASSWORD
              valueFrom:
                secretKeyRef: { name: natslock, key: password }
          ports:
            - { name: natslock-http, containerPort: 9464 }
          volumeMounts:
            - { name: natslock, mountPath: /run/natslock }
          startupProbe:
            httpGet: { path: /healthz, port: 9464 }
            periodSeconds: 1
            failureThreshold: 30
          # Not /readyz: a restart does not bring the store back.
          livenessProbe:
            httpGet: { path: /healthz, port: 9464 }
            timeoutSeconds: 5
          # Takes the whole pod out of its Services while the store is away. Remove it if the app is of use without locks.
          readinessProbe:
            httpGet: { path: /readyz, port: 9464 }
            periodSeconds: 5
            timeoutSeconds: 5
          # No CPU limit: a throttled sidecar renews late.
          resources:
            requests: { cpu: 50m, memory: 48Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: app
          image: app
          env:
            - { name: NATSLOCK_SOCKET, value: /run/natslock/natslock.sock }
          volumeMounts:
            - { name: natslock, mountPath: /run/natslock }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
