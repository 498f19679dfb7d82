# Two replicas with a GPU each. Push the Dockerfile's cuda image to your registry, name it below, and:
#
#   kubectl create secret generic oriel --from-literal=api-key=...
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: oriel
spec:
  replicas: 2
  progressDeadlineSeconds: 2400
  strategy:
    # A new pod could not start until an old one gave up its GPU.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app: oriel }
  template:
    metadata:
      labels: { app: oriel }
      annotations:
        # A scrape gets only the load gauges unless it sends the key.
        prometheus.io/scrape: "true"
        prometheus.io/port: "1919"
    spec:
      # Longer than the pause, ORIEL_DRAIN_TIMEOUT and the disk cache's last writes together.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: oriel
          image: oriel:cuda
          env:
            - { name: ORIEL_MODEL, value: openai/gpt-oss-20b }
            - { name: ORIEL_DEVICE, value: cuda }
            - { name: ORIEL_DRAIN_TIMEOUT, value: "60" }
            - { name: ORIEL_LOG_FORMAT, value: json }
            - name: ORIEL_API_KEY
              valueFrom:
                secretKeyRef: { name: oriel, key: api-key }
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: oriel, key: hf-token, optional: true }
          ports:
            - { name: http, containerPort: 1919 }
          resources:
            requests: { cpu: "4", memory: 24Gi }
            limits: { memory: 24Gi, nvidia.com/gpu: 1 }
          # Half an hour to download and load the model.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The pod leaves the Service before it starts to refuse requests.
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /var/cache/oriel }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - name: models
          emptyDir: {}
        # For NCCL, with several GPUs in a pod.
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: oriel
spec:
  selector: { app: oriel }
  ports:
    - { name: http, port: 1919, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oriel
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: oriel }
