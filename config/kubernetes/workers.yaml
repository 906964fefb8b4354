# What these have in common is in pod.yaml.
# KEDA sets the number of trainers and scorers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamnb-trainer
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: trainer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: trainer }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9470" }
    spec:
      containers:
        - name: streamnb
          args: [trainer, --metrics-host, 0.0.0.0, --metrics-port, "9470"]
          ports: [{ name: probes, containerPort: 9470 }]
---
# A scorer is not ready until the model has learned something.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamnb-scorer
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: scorer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: scorer }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9470" }
    spec:
      containers:
        - name: streamnb
          args: [scorer, --metrics-host, 0.0.0.0, --metrics-port, "9470"]
          ports: [{ name: probes, containerPort: 9470 }]
---
# One merger is active, and the other stands by with the model loaded.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamnb-merger
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: merger }
  template:
    metadata:
      labels: { app.kubernetes.io/component: merger }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9470" }
    spec:
      containers:
        - name: streamnb
          args: [merger, --metrics-host, 0.0.0.0, --metrics-port, "9470"]
          ports: [{ name: probes, containerPort: 9470 }]
