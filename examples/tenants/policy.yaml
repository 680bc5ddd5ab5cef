# Tenants under a global ceiling: none can crowd out the others, and together they
# cannot overload the service.
#
#   weir serve --policy examples/tenants/policy.yaml --upstream http://127.0.0.1:3000

clients: {by: header.x-api-key, file: clients.yaml}

# These come from the clients file, so a caller cannot choose its own plan or priority.
attributes:
  plan: [client.plan]
  priority: [client.priority]

rules:
  - name: unknown-key
    match: {client.id: absent}
    limit: blocked

  # The tenants' limits may add up to more than the ceiling, since few are busy at once.
  - name: tenant
    match: {client.id: present}
    key: client.id
    limit: 10/s burst 20
    plans: {business: 50/s burst 50}

  # No key, so one budget for all. A request is charged to both rules or to neither: a tenant
  # over its own limit takes nothing from the ceiling, and a full ceiling costs tenants nothing.
  - name: ceiling
    limit: 100/s burst 100
    reserve: {high: 20%}  # the last fifth is for the priorities high and critical
    sync: lease           # on Redis, take this busy budget in slices
    response: {status: 503, body: The service is busy.}  # not this tenant's fault
