#   weir test examples/llm-gateway/policy.yaml examples/llm-gateway/cases.yaml

- name: two calls at once, or more on a plan
  steps:
    - request: &chat
        method: POST
        path: /v1/chat/completions
        headers: {Authorization: Bearer demo-lab}
        body: {model: gpt-4o, max_tokens: 100, messages: [{role: user, content: Hello}]}
      repeat: 2
      response: {takes: 1min}
      expect: {upstream: "https://api.openai.com"}
    - {request: *chat, expect: {refused_by: in-flight}}
    - request: {<<: *chat, headers: {Authorization: Bearer demo-factory}}
      expect: {limit: {in-flight: 20 concurrent, budget: $5000/month}}
    - {wait: 1min, request: *chat}

- name: a stranger never spends your key
  steps:
    - {request: {<<: *chat, headers: {Authorization: Bearer invented}}, expect: {status: 401}}

- name: a long answer leaves a debt of tokens
  steps:
    - request: &message
        method: POST
        path: /v1/messages
        headers: {X-Api-Key: demo-school, Anthropic-Version: 2023-06-01}
        body: {model: claude-sonnet-4-5, max_tokens: 50000, messages: [{role: user, content: Hello}]}
      response: {body: {model: claude-sonnet-4-5, usage: {input_tokens: 100, output_tokens: 45000}}}
      expect: {upstream: "https://api.anthropic.com"}
    - {request: *message, expect: {refused_by: tokens, used: {budget: $0.6753}}}

- name: the budget ends with the month
  steps:
    - request: *chat
      response: {body: {model: gpt-4o, usage: {prompt_tokens: 0, completion_tokens: 5000000}}}
    - {wait: 29d, request: *chat, expect: {refused_by: budget, retry_after: 24h, used: {budget: $50}}}
    - {wait: 24h, request: *chat}
