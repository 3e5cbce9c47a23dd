# Both listen on the pod's loopback only, so the only access is `kubectl port-forward`, which Kubernetes authenticates.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: monitoring
  labels: {app.kubernetes.io/name: foxfleet}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: monitoring}
  template:
    metadata:
      labels: {app.kubernetes.io/name: foxfleet, app.kubernetes.io/component: monitoring}
    spec:
      serviceAccountName: prometheus
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prometheus
          image: prom/prometheus:v3.17.0
          args:
            - --config.file=/config/prometheus.yaml
            - --web.listen-address=127.0.0.1:9090
            - --storage.tsdb.path=/data/prometheus
            - --storage.tsdb.retention.time=30d
            - --storage.tsdb.retention.size=1500MB
          readinessProbe:
            exec: {command: [wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: prometheus, mountPath: /config, readOnly: true}
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: data, mountPath: /data}
        - name: grafana
          image: grafana/grafana:13.2.3
          env:
            - {name: GF_SECURITY_ADMIN_PASSWORD, valueFrom: {secretKeyRef: {name: grafana, key: password}}}
            - {name: GF_SERVER_HTTP_ADDR, value: 127.0.0.1}
            - {name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH, value: /etc/grafana/provisioning/foxfleet/dashboard.json}
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_UPDATES, value: "false"}
            - {name: GF_PLUGINS_PREINSTALL_DISABLED, value: "true"}
          readinessProbe:
            exec: {command: [wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 384Mi}
            limits: {memory: 1Gi}
          securityContext: *restricted
          volumeMounts:
            - {name: grafana, mountPath: /etc/grafana/provisioning, readOnly: true}
            - {name: grafana-data, mountPath: /var/lib/grafana}
            - {name: grafana-tmp, mountPath: /tmp}
      volumes:
        - {name: prometheus, configMap: {name: prometheus}}
        - {name: data, persistentVolumeClaim: {claimName: prometheus}}
        - name: credentials
          secret:
            secretName: credentials
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        - name: grafana
          configMap:
            name: grafana-provisioning
            items:
              - {key: grafana-datasource.yaml, path: datasources/prometheus.yaml}
              - {key: grafana-provider.yaml, path: dashboards/foxfleet.yaml}
              - {key: dashboard.json, path: foxfleet/dashboard.json}
              - {key: dashboard-runs.json, path: foxfleet/dashboard-runs.json}
        - {name: grafana-data, emptyDir: {}}
        - {name: grafana-tmp, emptyDir: {}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: prometheus}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: prometheus}
subjects:
  - {kind: ServiceAccount, name: prometheus}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: metrics}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: foxfleet}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: monitoring}
      ports: [{port: 9600, endPort: 9999}]
