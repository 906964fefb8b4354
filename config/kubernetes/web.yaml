# The HTTP API and dashboard. Put TLS in front of it before the token leaves the cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamnb-web
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: web }
  template:
    metadata:
      labels: { app.kubernetes.io/component: web }
    spec:
      containers:
        - name: streamnb
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          ports: [{ name: probes, containerPort: 8000 }]
          env:
            - name: STREAMNB_TOKEN
              valueFrom:
                secretKeyRef: { name: streamnb-web, key: token }
---
apiVersion: v1
kind: Service
metadata:
  name: streamnb-web
spec:
  selector: { app.kubernetes.io/component: web }
  ports: [{ name: http, port: 80, targetPort: probes }]
