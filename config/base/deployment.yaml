apiVersion: apps/v1
kind: Deployment
metadata:
  name: secret-reconciler
spec:
  replicas: 1
  strategy:
    type: Recreate  # Without Leases, two must never run at once.
  template:
    spec:
      serviceAccountName: secret-reconciler
      enableServiceLinks: false
      terminationGracePeriodSeconds: 180  # For a recreate that has begun. Otherwise it stops in 5 s.
      securityContext:
        runAsNonRoot: true  # The image's uid is 65532, and any other works too.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reconciler
          image: secret-reconciler  # Name your own build under `images:`.
          args: [--apply, --log-format=json]
          ports:
            - {name: status, containerPort: 8080}
            - {name: webhook, containerPort: 9292}
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 192Mi}
            limits: {cpu: "2", memory: 768Mi}  # What is in /tmp counts too.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: setup, mountPath: /etc/secret-reconciler, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: setup  # One folder, so that the config names each key file by its name alone.
          projected:
            sources:
              - secret: {name: secret-reconciler-keys}
              - configMap: {name: secret-reconciler}  # Last, so that no key can take its place.
        - name: tmp  # The git cache.
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
