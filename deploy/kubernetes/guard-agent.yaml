# One agent on each node, for every pod and process there. kustomization.yaml sets the image.
apiVersion: v1
kind: Namespace
metadata:
  name: guard-agent
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits pods of a system priority class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: guard-agent
  namespace: guard-agent
spec:
  # More than any cluster has nodes.
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: guard-agent-policy
  namespace: guard-agent
data:
  # Cedar files and lists that it names go beside it, as further keys.
  policy.yaml: |
    version: 1
    # observe: decide and record everything, change nothing. Then set enforce.
    mode: observe
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: guard-agent
  namespace: guard-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: guard-agent
  updateStrategy:
    type: RollingUpdate
    # Two agents must not share a node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: guard-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9747"
        prometheus.io/path: /metrics
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      # SIGTERM undoes every splice. A pod that is killed before then takes its sessions with it.
      terminationGracePeriodSeconds: 90
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
      tolerations:
        - operator: Exists
      containers:
        - name: guard-agent
          image: registry.example.com/guard-agent:0.2.0
          args: [--host, --policy, /etc/guard-agent/policy.yaml, --metrics, "0.0.0.0:9747"]
          env:
            # What receipts and notices call this host.
            - name: GUARD_AGENT_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext:
            # It also leaves the pod in the node's cgroup namespace, and with no seccomp filter.
            privileged: true
            readOnlyRootFilesystem: true
          ports:
            - {name: metrics, containerPort: 9747}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # No CPU limit: throttling the agent would delay every enforced call on the node.
            limits: {memory: 2Gi}
          volumeMounts:
            # The whole folder. A subPath mount would never see a change.
            - {name: policy, mountPath: /etc/guard-agent, readOnly: true}
            - {name: state, mountPath: /var/lib/guard-agent}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # Only the folders' names are read. They say which pod a server is in.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: guard-agent-policy}
        - name: state
          hostPath: {path: /var/lib/guard-agent, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
