# The image from Containerfile, in front of an application that listens on 127.0.0.1:8080.
# Needs Kubernetes 1.29 or later, for the sidecar (an init container with restartPolicy: Always).
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      # Above shutdown.delay + shutdown.timeout in container.conf.
      terminationGracePeriodSeconds: 30
      initContainers:
        # As a sidecar, the application is stopped only after lulld has drained.
        - name: app
          image: your-application
          restartPolicy: Always
      containers:
        - name: lulld
          image: your-lulld-image
          ports:
            - {name: app, containerPort: 8000}
            - {name: ops, containerPort: 9707}
          # 503 until the application listens, and from the first moment of a stop.
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            failureThreshold: 1
          # Not /readyz or /healthz: a daemon that is draining is alive.
          livenessProbe:
            httpGet: {path: /metrics, port: ops}
            periodSeconds: 10
          resources:
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/lulld}
      volumes:
        - {name: run, emptyDir: {}}
