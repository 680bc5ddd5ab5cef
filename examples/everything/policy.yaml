# One of everything, to copy from. To run it, put a country database beside this file
# and point jwt at your identity provider.
#
#   weir serve --policy examples/everything/policy.yaml --upstream http://127.0.0.1:3000

# Who is calling. These give the attributes ip, country, jwt.* and client.*.
trusted_proxies: [loopback]  # or your load balancer's range
geoip: GeoLite2-Country.mmdb
jwt: {jwks: "https://id.example.com/keys", issuer: "https://id.example.com", audience: api}
clients: {by: header.x-api-key, file: clients.yaml}

# People come with a token and programs with a key. These names let one rule serve both.
attributes:
  user: [jwt.sub, client.id]
  plan: [jwt.plan, client.plan]
  priority: [client.priority]

# Files of addresses and ranges, which a match on ip names as list.NAME.
lists: {abusers: abusers.txt}

# Sign-in is a service of its own. All else goes to --upstream.
upstreams:
  - {match: {path: /login}, url: "http://127.0.0.1:3001"}

rules:
  # Turned away with 403, by address and by country.
  - {name: bad-actors, match: {ip: list.abusers}, limit: blocked}
  - {name: not-served, match: {country: [AQ]}, limit: blocked}

  # A backstop for every address, which spares the health check and the office.
  - {name: per-ip, key: ip, limit: 10/s burst 50, unless: [{path: /health}, {ip: 10.0.8.0/24}]}

  # What each plan buys. A caller with no user is counted by address, at the plain limit.
  - name: api
    match: {path: /api/*}
    key: user
    limit: 60/hour
    plans: {free: 1000/hour, pro: 5000/hour burst 500, enterprise: unlimited}
    cost: [{match: {method: POST, path: /api/search}, cost: 50}]

  # A calendar month, sized by the client's own entry if that has a quota. Our errors are free.
  - {name: quota, key: user, limit: 10k/month, limit_from: client.quota, refund_if: {response.status: 5xx}}

  - {name: writes, match: {method: [POST, PUT, DELETE]}, key: user, limit: 25/s}

  # Five texts an hour to a number, however it is written, and none while Redis is down.
  - {name: otp, match: {path: /otp}, key: body.phone, normalize: phone GB, limit: 5/hour sliding-log, on_store_error: deny}

  # Only failures count. ../login/policy.yaml has the rules that belong beside this one.
  - name: login
    match: {method: POST, path: /login}
    key: [body.account, ip]
    limit: 3/min sliding-log
    refund_if: {response.status: 2xx}
    block_for: [15min, 1h, 24h]  # longer each time, until a day has passed with no block
    headers: false

  # Tokens for each user and model: 2000 up front, then what the answer says was used.
  - name: llm
    match: {path: "/v1/{model}/chat"}
    key: [user, path.model]
    limit: 200k/min
    cost: 2000
    settle: response.body.usage.total_tokens

  # Slow work is limited by how much of it runs at once.
  - {name: reports, match: {path: /reports}, key: user, limit: 2 concurrent}

  # Past the first ten, imports are held for their turn, and refused if that is over 2 s away.
  - {name: smooth, match: {path: /import}, limit: 10/s, max_delay: 2s}

  # A heavy user is still served. The upstream sees "Weir-Degraded: heavy" and may do less.
  - {name: heavy, key: user, limit: 100/min, action: degrade}

  # A limit on trial: counted and reported, with no effect on any answer.
  - {name: trial, key: ip, limit: 1/s, action: shadow}

  # All traffic together, with the last fifth kept for high priority.
  - {name: ceiling, limit: 5000/s, sync: lease, reserve: {high: 20%}}

# When the upstream is overloaded, turn requests away: the lowest priority and the heaviest caller first.
shed: {}
