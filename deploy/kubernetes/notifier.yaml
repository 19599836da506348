# Optional: add it to `resources` in kustomization.yaml, as docs/deployment.md says.
# There is one, with a volume: it keeps its place in the events, and what it has yet to send.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notifier
spec:
  replicas: 1
  serviceName: notifier
  selector:
    matchLabels: {app: sliceq-notifier}
  template:
    metadata:
      labels: {app: sliceq-notifier}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: targets
          secret:
            secretName: tokens
            items: [{key: targets.yaml, path: targets.yaml}]
      containers:
        - name: sliceq
          image: sliceq
          args:
            - serve
            - notifier
            - --bind=0.0.0.0
            - --port=8080
            - --notify-targets=/etc/sliceq/targets.yaml
            - --data=/var/lib/sliceq
          envFrom:
            - configMapRef: {name: settings}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 4
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: targets, mountPath: /etc/sliceq, readOnly: true}
            - {name: data, mountPath: /var/lib/sliceq}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
# For Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: notifier
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: sliceq-notifier}
  ports:
    - {name: http, port: 8080, targetPort: http}
