#   weir test examples/tenants/policy.yaml examples/tenants/cases.yaml

- name: an unknown key is turned away
  steps:
    - {request: {headers: {X-Api-Key: invented}}, expect: {status: 403, refused_by: unknown-key}}

- name: a tenant over its limit takes nothing from the ceiling
  steps:
    - {request: &blog {headers: {X-Api-Key: demo-blog}}, repeat: 20}
    - {request: *blog, repeat: 30, expect: {status: 429, refused_by: tenant, used: {ceiling: 20}}}
    - {wait: 100ms, request: *blog}

- name: the last fifth of the ceiling is for high priority
  steps:
    - {request: {headers: {X-Api-Key: demo-shop}}, repeat: 50}
    - {request: {headers: {X-Api-Key: demo-studio}}, repeat: 30}
    - request: {headers: {X-Api-Key: demo-studio, Priority: high}}
      expect: {status: 503, refused_by: ceiling, used: {tenant: 30}}
    - {request: &clinic {headers: {X-Api-Key: demo-clinic}}, repeat: 20}
    - {request: *clinic, expect: {status: 503}}
