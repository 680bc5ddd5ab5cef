apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector: {app.kubernetes.io/name: weir}
  ports:
    - {name: proxy, port: 80, targetPort: proxy}
    - {name: api, port: 8081, targetPort: api}
---
# For Prometheus, which has to scrape each replica.
apiVersion: v1
kind: Service
metadata:
  name: weir-metrics
  labels: {app.kubernetes.io/name: weir}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: weir}
  ports:
    - {name: metrics, port: 9090, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
