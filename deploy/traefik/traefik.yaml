# Run in this directory: traefik --configFile traefik.yaml
entryPoints:
  web:
    address: ":8000"
    forwardedHeaders:
      trustedIPs: [] # any load balancers before Traefik, as in Weir's trusted_proxies
providers:
  file:
    filename: weir.yaml
