# Weir on 127.0.0.1:8081 limits a service on 127.0.0.1:3000, through ext_authz.
static_resources:
  listeners:
    - name: web
      address:
        socket_address: {address: 0.0.0.0, port_value: 8000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # Envoy then adds its peer to X-Forwarded-For. Without this, clients choose their address.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}
                http_filters:
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: weir-degraded
                          - remove: weir_degraded
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      status_on_error: {code: ServiceUnavailable}
                      # Every header, since a rule may read any.
                      allowed_headers:
                        patterns:
                          - safe_regex: {regex: ".+"}
                      http_service:
                        server_uri:
                          uri: http://127.0.0.1:8081
                          cluster: weir
                          timeout: 30s # longer than any rule's delay
                        path_prefix: /v1/auth/envoy
                        authorization_request:
                          headers_to_add:
                            - {key: weir-token, value: none} # the value of --api-token, if any
                        authorization_response:
                          allowed_upstream_headers:
                            patterns:
                              - exact: weir-degraded
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: x-ratelimit-
                              - prefix: ratelimit
                              - exact: weir-degraded
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: weir
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8081}
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
