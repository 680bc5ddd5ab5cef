# A public API: a little for anyone, much more with a key, and a monthly quota.
#
#   weir serve --policy examples/public-api/policy.yaml --upstream http://127.0.0.1:3000

# Whose X-Forwarded-For is believed: a load balancer on this machine. Name yours, such as 10.0.4.0/24.
trusted_proxies: [loopback]

# A known key gives the attributes client.id and client.quota. An unknown one gives
# nothing, so a caller who invents keys is still anonymous.
clients: {by: header.x-api-key, file: clients.yaml}

rules:
  - name: anonymous
    match: {client.id: absent}
    key: ip
    limit: 60/hour

  # Keyed on the customer, not on the key: a second key is no second budget.
  - name: keyed
    match: {client.id: present}
    key: client.id
    limit: 5000/hour

  # A write also counts under one of the rules above, unless this one refuses it.
  # With no client.id, it is counted under the caller's address.
  - name: writes
    match: {method: [POST, PUT, PATCH, DELETE]}
    key: client.id
    limit: 20/min sliding-log

  # Starts again on the 1st, at midnight UTC, and survives a restart.
  - name: monthly
    match: {client.id: present}
    key: client.id
    limit: 1M/month
    limit_from: client.quota           # a customer's own quota, if there is one
    refund_if: {response.status: 5xx}  # nobody pays for our failures
