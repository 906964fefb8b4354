# streamnb on a Kafka and a Redis that you already run. Set the image and the addresses here and in
# scaling.yaml, and the model in streamnb.toml. Then:
#
#   kubectl create secret generic streamnb-web --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -k config/kubernetes
#
# Passwords go in the secret streamnb-credentials, as STREAMNB_KAFKA_PASSWORD and the like.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [workers.yaml, web.yaml, scaling.yaml]

patches:
  - path: pod.yaml
    target: { kind: Deployment }

labels:
  - pairs: { app.kubernetes.io/name: streamnb }
    includeSelectors: true

images:
  # Built from the Dockerfile, and pushed to a registry of yours.
  - { name: streamnb, newName: registry.example.org/streamnb, newTag: 0.1.0 }

# Their names carry a hash of their content, so a change here rolls the pods.
configMapGenerator:
  - name: streamnb-config
    files: [streamnb.toml]
  - name: streamnb-environment
    literals:
      - STREAMNB_KAFKA=kafka.kafka.svc:9092
      - STREAMNB_REDIS=redis://redis.redis.svc:6379/0
      - STREAMNB_CONFIG=/etc/streamnb/streamnb.toml
      - STREAMNB_LOG_FORMAT=json
