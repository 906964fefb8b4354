# What every Deployment's pods share. kustomization.yaml merges it into each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # A Service whose name begins with streamnb would otherwise set STREAMNB_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: streamnb
          image: streamnb
          envFrom:
            - configMapRef: { name: streamnb-environment }
            - secretRef: { name: streamnb-credentials, optional: true }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          startupProbe:
            httpGet: { path: /healthz, port: probes }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: probes }
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 4
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/streamnb, readOnly: true }
            - { name: compiled, mountPath: /var/cache/streamnb }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: streamnb-config } }
        - { name: compiled, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
