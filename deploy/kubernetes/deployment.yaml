apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be WEIR_* variables
      terminationGracePeriodSeconds: 40 # preStop, the drain's 25 s, and some to spare
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints: # so that the loss of a node does not take every replica
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: weir}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: weir
          image: weir
          command: [/bin/weir, serve]
          env:
            - {name: WEIR_UPSTREAM, value: "http://my-service"} # the service to protect
            - {name: WEIR_POLICY, value: /etc/weir/policy.yaml}
            - {name: WEIR_LISTEN, value: ":8080"}
            - {name: WEIR_API, value: ":8081"}
            - {name: WEIR_ADMIN, value: ":9090"}
            - {name: WEIR_LOG_FORMAT, value: json}
            - {name: WEIR_MAX_CONNECTIONS, value: "3000"} # each may take 110 KB of the memory limit below
            - name: WEIR_STORE # Redis, without which each replica would count alone
              valueFrom: {secretKeyRef: {name: weir, key: store}}
            - name: WEIR_API_TOKEN
              valueFrom: {secretKeyRef: {name: weir, key: api-token}}
            - name: WEIR_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: weir, key: admin-token}}
            - name: WEIR_METRICS_TOKEN # for Prometheus; it opens /metrics and nothing else
              valueFrom: {secretKeyRef: {name: weir, key: metrics-token, optional: true}}
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: api, containerPort: 8081}
            - {name: admin, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service has stopped sending requests here
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 768Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/weir, readOnly: true} # a subPath would get no updates
      volumes:
        - name: policy
          configMap: {name: weir-policy}
