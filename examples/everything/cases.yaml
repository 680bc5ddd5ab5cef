#   weir test examples/everything/policy.yaml examples/everything/cases.yaml
#
# No token is verified and no country looked up, so the cases supply jwt.* and country.

- name: bad-actors and not-served
  steps:
    - {request: {ip: 203.0.113.9, headers: &bank {X-Api-Key: demo-bank}}, expect: {status: 403, refused_by: bad-actors}}
    - {request: {ip: "2001:db8:bad::1"}, expect: {refused_by: bad-actors}}
    - {request: {attributes: {country: AQ}}, expect: {status: 403, refused_by: not-served}}
    - request: {ip: 203.0.114.9, attributes: {country: GB}}

- name: per-ip spares the health check and the office
  steps:
    - {request: {path: /}, repeat: 50}
    - {request: {path: /}, expect: {refused_by: per-ip, retry_after: 100ms}}
    - {request: {path: /health}, repeat: 20}
    - {request: {ip: 10.0.8.20}, repeat: 51, expect: {limit: {per-ip: none}}}

- name: api gives each plan its limit, and a search costs 50
  steps:
    - {request: &search {method: POST, path: /api/search}, expect: {remaining: {api: 10}}}
    - {request: {<<: *search, headers: {X-Api-Key: invented, Plan: enterprise}}, expect: {refused_by: api}}
    - {request: {path: /api/items}, repeat: 10}
    - {request: {path: /api/items}, expect: {refused_by: api}}
    - {request: {<<: *search, headers: &hobby {X-Api-Key: demo-hobby}}, expect: {limit: {api: 1000/hour}}}
    - request: {<<: *search, headers: *hobby, attributes: {jwt.sub: ada, jwt.plan: pro}}
      expect: {limit: {api: 5000/hour burst 500}}
    - {request: {<<: *search, attributes: {jwt.sub: bob, jwt.plan: unlisted}}, expect: {limit: {api: 60/hour}}}
    - {request: {<<: *search, headers: *bank}, repeat: 21, expect: {limit: {api: unlimited}}}

- name: quota leaves out our errors
  steps:
    - {request: {headers: *hobby}, expect: {limit: {quota: 10k/month}}}
    - {request: &trial {headers: {X-Api-Key: demo-trial}}, response: {status: 503}, repeat: 3}
    - {request: *trial, repeat: 5}
    - {request: *trial, expect: {refused_by: quota, retry_after: 30d}}

- name: writes
  steps:
    - {request: &write {method: POST, path: /notes, attributes: {jwt.sub: ada}}, repeat: 25}
    - {request: *write, expect: {refused_by: writes}}
    - request: {<<: *write, method: GET}

- name: otp
  steps:
    - {request: &text {method: POST, path: /otp, body: {phone: 07400 123456}}, repeat: 5}
    - {request: {<<: *text, body: {phone: "+447400123456"}}, expect: {refused_by: otp}}

- name: login blocks for longer each time, until a day has passed with no block
  steps:
    - request: &guess {method: POST, path: /login, body: {account: ada}}
      expect: {upstream: "http://127.0.0.1:3001"}
    - &three {request: *guess, response: {status: 401}, repeat: 3}
    - {request: *guess, expect: {refused_by: login, retry_after: 15min}}
    - {<<: *three, wait: 15min}
    - {request: *guess, expect: {refused_by: login, retry_after: 1h}}
    - {<<: *three, wait: 1h}
    - {request: *guess, expect: {refused_by: login, retry_after: 24h}}
    - {<<: *three, wait: 48h}
    - {request: *guess, expect: {refused_by: login, retry_after: 15min}}

- name: llm charges what the answer says, for each model
  steps:
    - request: &chat {method: POST, path: /v1/large/chat, headers: &startup {X-Api-Key: demo-startup}}
      response: {body: {usage: {total_tokens: 400000}}}
      expect: {used: {llm: 2000}}
    - {request: {<<: *chat, path: /v1/LARGE/chat}, expect: {refused_by: llm, retry_after: 60.6s}}
    - request: {<<: *chat, path: /v1/small/chat}

- name: reports
  steps:
    - {request: &report {path: /reports, headers: *startup}, repeat: 2, response: {takes: 1min}}
    - {wait: 59s, request: *report, expect: {refused_by: reports}}
    - request: {<<: *report, headers: *hobby}
    - {wait: 1s, request: *report}

- name: smooth
  steps:
    - {request: {path: /import}, repeat: 10, expect: {delay: 0s}}
    - {request: {path: /import}, repeat: 19}
    - {request: {path: /import}, expect: {delay: 2s}}
    - {request: {path: /import}, expect: {refused_by: smooth}}

- name: heavy and trial refuse nobody
  steps:
    - {request: &health {path: /health, headers: *startup}, expect: {shadowed: []}}
    - {request: *health, repeat: 99, expect: {degraded: [], shadowed: [trial]}}
    - {request: *health, expect: {degraded: [heavy]}}

- name: ceiling keeps its last fifth for high priority
  steps:
    - {request: *health, repeat: 4000}
    - {request: *health, expect: {refused_by: ceiling}}
    - {request: {path: /health, headers: *bank}, repeat: 1000}
    - {request: {path: /health, headers: *bank}, expect: {refused_by: ceiling}}
