# For the Prometheus Operator. Add any label that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: guard-agent
  namespace: guard-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: guard-agent
  # The alerts expect job="guard-agent", which is this label's value.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      relabelings:
        # The dashboards take an instance for a host, and a pod's address changes at each update.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
