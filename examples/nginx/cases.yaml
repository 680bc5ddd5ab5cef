#   weir test examples/nginx/policy.yaml examples/nginx/cases.yaml

- name: burst=20 nodelay
  steps:
    - {request: {path: /api/items}, repeat: 21, expect: {delay: 0s}}
    - {request: {path: /api/items}, expect: {refused_by: api, retry_after: 100ms}}

- name: burst=200
  steps:
    - {request: {path: /import/rows}, repeat: 200}
    - {request: {path: /import/rows}, expect: {delay: 20s}}
    - {request: {path: /import/rows}, expect: {refused_by: import}}

- name: burst=12 delay=8
  steps:
    - {request: {path: /assets/app.js}, repeat: 9, expect: {delay: 0s}}
    - {request: {path: /assets/app.js}, repeat: 3}
    - {request: {path: /assets/app.js}, expect: {delay: 400ms}}
    - {request: {path: /assets/app.js}, expect: {refused_by: assets}}

- name: no burst
  steps:
    - {request: {path: /login}, repeat: 6, every: 10s}
    - {request: {path: /login}, expect: {refused_by: login, retry_after: 10s}}

- name: limit_conn
  steps:
    - {request: {path: /download/film}, repeat: 2, response: {takes: 5min}}
    - {wait: 4min, request: {path: /download/film}, expect: {status: 503, refused_by: downloads}}
    - {wait: 1min, request: {path: /download/film}}
