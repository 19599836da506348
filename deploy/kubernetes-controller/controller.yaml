apiVersion: v1
kind: Namespace
metadata:
  name: sliceq-controller
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# A StatefulSet, so that a replica comes back under its name and goes on at once.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: controller, namespace: sliceq-controller}
spec:
  replicas: 2
  serviceName: controller
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sliceq-controller}
  template:
    metadata:
      labels: {app: sliceq-controller}
    spec:
      serviceAccountName: controller
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: sliceq-controller}
      containers:
        - name: sliceq
          image: sliceq
          args: [serve, kubernetes, --bind=0.0.0.0, --port=8080]
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: SLICEQ_WORKER_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: SLICEQ_TOKEN
              valueFrom:
                secretKeyRef: {name: sliceq, key: token}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# For Prometheus: the address of every replica, ready or not.
apiVersion: v1
kind: Service
metadata: {name: controller, namespace: sliceq-controller}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: sliceq-controller}
  ports:
    - {name: http, port: 8080, targetPort: http}
