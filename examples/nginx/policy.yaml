# nginx.conf, translated.
#
#   weir serve --policy examples/nginx/policy.yaml --upstream http://127.0.0.1:3000

# set_real_ip_from 127.0.0.1
trusted_proxies: [127.0.0.1]

rules:
  # limit_req zone=clients burst=20 nodelay
  # nginx's burst counts the requests after the first; Weir's counts them all.
  - name: api
    match: {path: /api/*}
    key: ip
    limit: 10/s burst 21

  # limit_req zone=clients burst=200
  # Without nodelay, requests wait their turn: one leaves at once, and 200 more may queue.
  # A zone used with different bursts becomes a rule for each, with a count of its own. Where
  # locations use a zone in the same way, list their paths in one rule and they share a count.
  - name: import
    match: {path: /import/*}
    key: ip
    limit: 10/s queue 200

  # limit_req zone=clients burst=12 delay=8
  # Nine pass at once. The other four wait, which at 10/s takes up to 400 ms.
  - name: assets
    match: {path: /assets/*}
    key: ip
    limit: 10/s burst 9
    max_delay: 400ms

  # limit_req zone=logins
  # With no burst, nginx admits one at a time. Weir's burst would default to the count, 6.
  - name: login
    match: {path: /login}
    key: ip
    limit: 6/min burst 1

  # limit_conn downloads 2
  - name: downloads
    match: {path: /download/*}
    key: ip
    limit: 2 concurrent
    response: {status: 503}
