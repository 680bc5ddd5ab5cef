# Weir reloads this file when it changes. See /usr/share/doc/weir/policy.md.

# Behind a load balancer, list it here, or all its clients count as one.
#trusted_proxies: [loopback]

rules:
  - {name: per-ip, key: ip, limit: 100/min}
