#   weir test examples/login/policy.yaml examples/login/cases.yaml

- name: three wrong passwords shut a guesser out, but not the owner
  steps:
    - request: &guess {method: POST, path: /login, body: {account: ada, password: guess}}
      response: &wrong {status: 401}
      repeat: 3
    - {request: *guess, expect: {refused_by: login, retry_after: 15min}}
    - request: {<<: *guess, ip: 198.51.100.7}
    - {wait: 14min, request: *guess, expect: {refused_by: login, retry_after: 1min}}
    - {wait: 1min, request: *guess}

- name: successes are free
  steps:
    - {request: *guess, repeat: 200, expect: {used: {login: 1}}}

- name: another spelling is the same account
  steps:
    - {request: *guess, response: *wrong, repeat: 3}
    - {request: {<<: *guess, body: {account: "ADA "}}, expect: {refused_by: login}}
    - {request: {<<: *guess, body: account=ada&password=guess}, expect: {refused_by: login}}
    - {request: {<<: *guess, path: //LOGIN/}, expect: {refused_by: login}}
    - {request: {<<: *guess, body: account=decoy&account=ada}, expect: {status: 400}}

- name: one address, many accounts
  steps:
    - {request: {<<: *guess, body: {account: "user{n}"}}, response: *wrong, repeat: 30}
    - {request: *guess, expect: {refused_by: login-address}}

- name: many addresses, one account
  steps:
    - {request: {<<: *guess, ip: "198.18.{n}.1"}, response: *wrong, repeat: 20}
    - {request: *guess, expect: {refused_by: login-account}}

- name: one IPv6 customer is bounded as a whole
  steps:
    - {request: {<<: *guess, ip: "2001:db8:1:{n}::1", body: {account: "user{n}"}}, response: *wrong, repeat: 150}
    - {request: {<<: *guess, ip: "2001:db8:1:ffff::1"}, expect: {refused_by: login-network}}
    - request: {<<: *guess, ip: "2001:db8:2::1"}

- name: five texts to a number, whoever asks and however they write it
  steps:
    - request: &text {method: POST, path: /otp/send, body: {phone: 07400 123456}}
    - request: {<<: *text, ip: 198.18.1.1, body: {phone: "07400123456"}}
    - request: {<<: *text, ip: 198.18.2.1, body: {phone: +44 7400 123456}}
    - request: {<<: *text, ip: 198.18.3.1, body: {phone: 0044 7400-123-456}}
    - request: {<<: *text, ip: 198.18.4.1, body: {phone: +44 (0)7400 123456}}
    - {request: {<<: *text, ip: 198.18.5.1, body: {phone: "+447400123456"}}, expect: {refused_by: otp-send}}
    - request: {<<: *text, body: {phone: "+447400123457"}}

- name: texts from one address
  steps:
    - {request: {<<: *text, body: {phone: "07400 200{n}"}}, repeat: 100..119}
    - {request: *text, expect: {refused_by: otp-send-address}}

- name: texts from one network
  steps:
    - {request: {<<: *text, ip: "2001:db8:1:{n}::1", body: {phone: "07400 300{n}"}}, repeat: 100..199}
    - {request: {<<: *text, ip: "2001:db8:1:ffff::1"}, expect: {refused_by: otp-send-network}}

- name: guesses at a code
  steps:
    - request: &code {method: POST, path: /otp/verify, ip: "198.18.{n}.1", body: {phone: 07400 123456, code: "000000"}}
      response: *wrong
      repeat: 5
    - {request: {<<: *code, ip: 192.0.2.1}, expect: {refused_by: otp-verify, retry_after: 15min}}
