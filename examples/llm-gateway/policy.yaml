# A gateway to a language model: requests, tokens and calls in flight, for each tenant.
#
#   weir serve --policy examples/llm-gateway/policy.yaml --upstream http://127.0.0.1:8000

# SDKs send their key as "Authorization: Bearer <key>".
clients: {by: bearer, file: clients.yaml}

attributes:
  tenant: [client.id]
  plan: [client.plan]  # picks among a rule's plans

rules:
  - name: unknown-key
    match: {tenant: absent}
    limit: blocked
    response: {status: 401, body: '{"error": {"message": "Unknown API key."}}'}

  - name: requests
    match: {tenant: present}
    key: tenant
    limit: 60/min sliding-log
    plans: {scale: 600/min sliding-log}

  # A call's tokens are known only at its end. So an estimate is charged first, and then
  # corrected from the answer or, in a stream, from the last event that has the field.
  # A call that overruns leaves a debt; an answer without the field leaves the estimate.
  - name: tokens
    match: &calls {tenant: present, method: POST, path: /v1/*}
    key: tenant
    limit: 40k/min
    plans: {scale: 400k/min}
    cost: 2000
    settle: response.body.usage.total_tokens
    refund_if: {response.status: 5xx}

  - name: monthly-tokens
    match: *calls
    key: tenant
    limit: 10M/month
    plans: {scale: 500M/month}
    cost: 2000
    settle: response.body.usage.total_tokens
    refund_if: {response.status: 5xx}

  # A slot is held until the answer ends. This also bounds how many estimates can be wrong at once.
  - name: in-flight
    match: *calls
    key: tenant
    limit: 2 concurrent
    plans: {scale: 20 concurrent}
