# Needs KEDA. It adds a worker for each `lagThreshold` messages that wait, up to one for each partition.
# The servers, topics and groups here must be those of the workers. A Kafka with TLS or SASL also needs a
# TriggerAuthentication.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: streamnb-trainer
spec:
  scaleTargetRef: { name: streamnb-trainer }
  minReplicaCount: 1
  maxReplicaCount: 12
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.kafka.svc:9092
        topic: default.labeled
        consumerGroup: default.trainers
        lagThreshold: "200000"
        offsetResetPolicy: earliest
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: streamnb-scorer
spec:
  scaleTargetRef: { name: streamnb-scorer }
  minReplicaCount: 2
  maxReplicaCount: 12
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.kafka.svc:9092
        topic: default.events
        consumerGroup: default.scorers
        lagThreshold: "50000"
        offsetResetPolicy: earliest
