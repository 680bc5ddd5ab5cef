# Weir on 127.0.0.1:8081 limits a service on 127.0.0.1:3000.
http:
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [weir]
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

  middlewares:
    weir:
      chain:
        middlewares: [weir-before, weir-ask, weir-after]
    # An empty value removes a header. A load balancer may pass these three on from
    # its client, and Traefik would then send them in place of its own.
    weir-before:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""
          Weir-Token: {{ env "WEIR_API_TOKEN" | quote }}
    weir-ask:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/auth
        trustForwardHeader: true
        # These go to the service. Traefik cannot give them to the client.
        authResponseHeaders:
          - Weir-Degraded
          - X-RateLimit-Limit
          - X-RateLimit-Remaining
          - X-RateLimit-Reset
          - RateLimit
          - RateLimit-Policy
    weir-after:
      headers:
        customRequestHeaders:
          Weir-Token: ""
          Weir_Degraded: "" # the same header, to CGI and its like
