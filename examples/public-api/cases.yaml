#   weir test examples/public-api/policy.yaml examples/public-api/cases.yaml

- name: 60 an hour without a known key
  steps:
    - {request: {path: /items}, repeat: 60}
    - {request: {path: /items}, expect: {refused_by: anonymous, retry_after: 1min}}
    - {request: {path: /items, headers: {X-Api-Key: invented}}, expect: {refused_by: anonymous}}
    - request: {path: /items, ip: 192.0.2.2}
    - request: &acme {path: /items, headers: {X-Api-Key: demo-acme}}
      repeat: 61
      expect: {limit: {keyed: 5000/hour, monthly: 1M/month, anonymous: none}}

- name: only the load balancer may name the client
  steps:
    - {request: {ip: 127.0.0.1, headers: {X-Forwarded-For: 192.0.2.1}}, repeat: 60}
    - {request: {ip: 192.0.2.1, headers: {X-Forwarded-For: 192.0.2.2}}, expect: {refused_by: anonymous}}
    - request: {ip: 127.0.0.1, headers: {X-Forwarded-For: 192.0.2.2}}

- name: a customer's keys share stricter writes
  steps:
    - {request: {<<: *acme, method: POST}, repeat: 10}
    - {request: {method: POST, path: /items, headers: {X-Api-Key: demo-acme-2}}, repeat: 10}
    - {request: {<<: *acme, method: POST}, expect: {refused_by: writes, retry_after: 1min}}
    - {request: *acme, expect: {used: {monthly: 21}}}

- name: the monthly quota leaves out failures, and starts again on the 1st
  steps:
    - at: 2030-01-31T23:00:00Z
    - request: &trial {path: /items, headers: {X-Api-Key: demo-trial}}
      response: {status: 500}
      repeat: 5
    - {request: *trial, repeat: 25}
    - {request: *trial, expect: {refused_by: monthly, retry_after: 1h}}
    - {wait: 1h, request: *trial, expect: {remaining: {monthly: 24}}}
