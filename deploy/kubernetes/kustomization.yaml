# Name your copy of the image, then `kubectl apply -k` this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - guard-agent.yaml
  # Only a cluster with the Prometheus Operator knows this kind.
  # - pod-monitor.yaml
images:
  - name: registry.example.com/guard-agent
    newName: registry.example.com/guard-agent
    newTag: 0.2.0
