# An application with Outrigger as its sidecar, for Kubernetes 1.29 and later.
# The application looks up at 127.0.0.1:5544. Each pod has its own slot and volume.
#
# Write the lines source=postgres://outrigger:...@db/shop and password=... into a private file:
#
#   kubectl create secret generic outrigger --from-env-file=outrigger.secrets
#
# Scaling down leaves a slot behind: see "Removal" in docs/operations.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: outrigger
data:
  indexes.sql: |
    CREATE INDEX orders_by_customer ON orders (customer_id, created_at DESC) INCLUDE (status, total);
  outrigger.toml: |
    indexes = "indexes.sql"
    data_dir = "/var/lib/outrigger"
    memory = "512MB"
    log_format = "json"
    # The kubelet and Prometheus come from outside the pod. Lookups on this port still need the
    # password; set tls_cert and tls_key instead if other pods are to send any.
    http = "0.0.0.0:5545"
    allow_plaintext = true
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shop
spec:
  serviceName: shop
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        - name: outrigger
          # Build it from packaging/Dockerfile.
          image: outrigger:0.1.0
          # This makes it a sidecar: started before the application, and stopped after it.
          restartPolicy: Always
          args: [run]
          env:
            - name: OUTRIGGER_CONFIG
              value: /etc/outrigger/outrigger.toml
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: OUTRIGGER_NAME
              value: shop_$(POD_INDEX)
            - name: OUTRIGGER_SOURCE
              valueFrom:
                secretKeyRef: {name: outrigger, key: source}
            - name: OUTRIGGER_PASSWORD
              valueFrom:
                secretKeyRef: {name: outrigger, key: password}
          ports:
            - {name: outrigger-http, containerPort: 5545}
          startupProbe:
            httpGet: {path: /healthz, port: 5545}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 5545}
            timeoutSeconds: 5
          # The pod gets no traffic until the indexes answer, or while all are stale. Leave this
          # out if the application falls back to the source.
          readinessProbe:
            httpGet: {path: /readyz, port: 5545}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: outrigger-settings, mountPath: /etc/outrigger, readOnly: true}
            - {name: outrigger-data, mountPath: /var/lib/outrigger}
      containers:
        - name: shop
          image: shop:latest
          env:
            - name: LOOKUP_URL
              value: postgres://shop@127.0.0.1:5544/shop
            - name: LOOKUP_PASSWORD
              valueFrom:
                secretKeyRef: {name: outrigger, key: password}
      volumes:
        - name: outrigger-settings
          configMap: {name: outrigger}
  volumeClaimTemplates:
    - metadata:
        name: outrigger-data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
