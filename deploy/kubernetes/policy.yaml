# Behind an ingress or a load balancer, list its addresses here, or all its clients count as one.
#trusted_proxies: [10.0.0.0/8]

rules:
  - {name: per-ip, key: ip, limit: 100/min}
