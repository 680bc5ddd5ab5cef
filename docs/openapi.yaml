openapi: 3.0.3
info:
  title: Weir decision API
  version: "1"
  description: Ask Weir whether a request may go ahead, and report what it cost. An error charges nothing.
  license: {name: Apache-2.0, url: "https://www.apache.org/licenses/LICENSE-2.0"}
servers:
  - url: http://127.0.0.1:8081
security:
  - token: []
  - {}
paths:
  /v1/check:
    post:
      operationId: check
      summary: Judge one request, and charge every rule that applies to it or none
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Check"}
            example: {attributes: {user: "42", path: /api/x, tokens: 4000}}
      responses:
        "200":
          description: The request is admitted.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        "429":
          description: The request is refused.
          headers:
            Retry-After:
              description: Whole seconds to wait. Absent if no wait will help.
              schema: {type: integer, minimum: 1}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        "409":
          description: The check was not judged. Send it again as needs or needs_body says.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/batch:
    post:
      operationId: batch
      summary: Judge many checks side by side, each by itself
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Batch"}
            example: {checks: [{attributes: {user: "42"}}, {attributes: {user: "43"}}]}
      responses:
        "200":
          description: Each check has its answer. One that is bad fails alone.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answers"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/needs:
    get:
      operationId: needs
      summary: Say what the policy reads of a request and its response
      responses:
        "200":
          description: What a caller has to send.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Needs"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/settle:
    post:
      operationId: settle
      summary: End an admitted request, with its true cost or outcome, and free its slots
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Settlement"}
            example: {ticket: "...", attributes: {response.status: 200}}
      responses:
        "200":
          description: The ticket is settled.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Settled"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "410": {$ref: "#/components/responses/BadTicket"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/renew:
    post:
      operationId: renew
      summary: Restart a ticket's 15 minutes, and the 30 seconds of its slots
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Renewal"}
      responses:
        "200":
          description: The ticket is renewed, and stays the same text.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Renewed"}
        "409":
          description: A slot had expired, and stays free. The ticket can still be settled.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "410": {$ref: "#/components/responses/BadTicket"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/auth:
    get:
      operationId: forwardAuth
      summary: Judge and charge a request that a gateway is about to serve
      description: >-
        Takes any method, and the client's own headers. gateways.md describes this call, and
        its forms for nginx (/v1/auth/nginx), ingress-nginx (/v1/auth/ingress-nginx) and Envoy (/v1/auth/envoy).
      security:
        - gatewayToken: []
        - {}
      parameters:
        - {name: X-Forwarded-Method, in: header, required: true, schema: {type: string}}
        - {name: X-Forwarded-Host, in: header, schema: {type: string}}
        - {name: X-Forwarded-Uri, in: header, required: true, schema: {type: string}}
        - name: X-Forwarded-For
          in: header
          required: true
          description: Its last entry is the gateway's peer.
          schema: {type: string}
      responses:
        "200": {description: "The request is admitted, after any delay. The rate limit headers and Weir-Degraded are set."}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {description: The request is blocked.}
        "429": {description: "The request is refused, with Retry-After if a wait will help."}
        "500": {description: "A required header is missing, or a rule needs the request's body or its end."}
        "503": {$ref: "#/components/responses/Unavailable"}
  /healthz:
    get:
      operationId: health
      summary: Say whether the server and its store are up
      security: []
      responses:
        "200":
          description: The server is deciding, with its store or without.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: The value of --api-token, if the server has one.
    gatewayToken:
      type: apiKey
      in: header
      name: Weir-Token
      description: The same value, for a call whose Authorization is a client's.
  responses:
    BadRequest:
      description: The body is malformed, or the policy cannot judge it.
      content: &problem
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Unauthorized: {description: The token is missing or wrong., content: *problem}
    CrossOrigin: {description: A web page sent the request., content: *problem}
    TooSlow: {description: The request took longer than --client-timeout to arrive., content: *problem}
    BadTicket: {description: "The ticket is settled, expired or forged.", content: *problem}
    TooLarge: {description: "The call, or a body that it describes, is over its limit in input-limits.md.", content: *problem}
    Unavailable:
      description: The store, or a service that the policy asks, did not answer. Try again.
      headers:
        Retry-After:
          required: true
          schema: {type: integer, minimum: 1}
      content: *problem
  schemas:
    Attributes:
      description: What the policy matches, keys, costs and settles on. A name has 1 to 256 bytes, and a value at most 8,192.
      type: object
      nullable: true
      maxProperties: 128
      properties:
        llm.usage:
          description: The usage object of a model's answer.
          nullable: true
          oneOf:
            - {type: object, nullable: true}
            - {type: string}
      additionalProperties:
        nullable: true
        oneOf:
          - {type: string, maxLength: 8192, nullable: true}
          - {type: number}
          - {type: boolean}
    Ticket:
      description: Opaque. An admitted check has one if a rule has settle or refund_if, or is concurrent.
      type: string
      minLength: 1
    Check:
      type: object
      additionalProperties: false
      properties:
        attributes: {$ref: "#/components/schemas/Attributes"}
        rules:
          description: Consider only the rules named. An empty list means all.
          type: array
          nullable: true
          maxItems: 128
          items: {type: string}
        peek: {description: Judge and charge nothing., type: boolean, nullable: true}
        force: {description: Charge even if the request does not fit. Not with peek., type: boolean, nullable: true}
        max_wait_ms:
          description: The longest delay_ms that the caller accepts. 0 forbids any delay.
          type: integer
          nullable: true
          minimum: 0
          maximum: 86400000
        request: {$ref: "#/components/schemas/Request"}
        needs: {description: The version of the Needs that request follows., type: string, nullable: true}
    Headers:
      description: By name, in any letter case. An array has the lines of a repeated header.
      type: object
      nullable: true
      additionalProperties:
        nullable: true
        oneOf:
          - {type: string, nullable: true}
          - {type: array, items: {type: string}}
    Request:
      description: The HTTP request that the caller is serving, which Weir reads as its proxy would.
      type: object
      nullable: true
      additionalProperties: false
      required: [method, url]
      properties:
        method: {type: string, minLength: 1}
        url: {description: "The path and query as sent, or an absolute URL.", type: string, minLength: 1}
        peer: {description: "The address of the connection, with or without a port.", type: string, nullable: true}
        headers: {$ref: "#/components/schemas/Headers"}
        body: &body {description: The body as text. Not with body_base64., type: string, nullable: true}
        body_base64: &bodyBase64 {description: The body's bytes., type: string, format: byte, nullable: true}
        body_size:
          description: The size of a body that is left out, or -1 if it is not known.
          type: integer
          format: int64
          nullable: true
    Response:
      description: How the request of a ticket was answered.
      type: object
      nullable: true
      additionalProperties: false
      required: [status]
      properties:
        status: {type: integer, minimum: 100, maximum: 999}
        headers: {$ref: "#/components/schemas/Headers"}
        body: *body
        body_base64: *bodyBase64
    FinishedResponse:
      description: What to send to the client of a check's request. An admitted one has only headers.
      type: object
      additionalProperties: false
      required: [headers]
      properties:
        headers: {type: object, additionalProperties: {type: string}}
        status: {description: Present if the request is not to be served., type: integer}
        body: {type: string}
        body_base64: {description: In place of a body that is not UTF-8., type: string, format: byte}
    Needs:
      description: What the policy reads. An answer has it if its check named another version.
      type: object
      additionalProperties: false
      required: [version, headers, query, body, max_body_bytes, response_headers, response_body]
      properties:
        version: {description: Opaque., type: string}
        headers: {description: "The request's headers to send, in lower case.", type: array, items: {type: string}}
        query: {description: Whether url has to include the query., type: boolean}
        body: {description: The fields that rules read of the request's body., type: array, items: {type: string}}
        max_body_bytes: {description: "The largest such body, or 0 if none is read.", type: integer, format: int64}
        response_headers: {description: The response's headers to settle with., type: array, items: {type: string}}
        response_body: {description: The fields that rules read of the response's body., type: array, items: {type: string}}
    Batch:
      type: object
      additionalProperties: false
      required: [checks]
      properties:
        checks: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Check"}}
    Answers:
      type: object
      additionalProperties: false
      required: [answers]
      properties:
        answers:
          description: What /v1/check would have answered to each check, in the same order.
          type: array
          items:
            oneOf:
              - {$ref: "#/components/schemas/Verdict"}
              - {$ref: "#/components/schemas/Problem"}
    Verdict:
      type: object
      additionalProperties: false
      required: [allowed, delay_ms, limits]
      properties:
        allowed: {type: boolean}
        refused_by: {description: "The rule that refused; of several, the one with the longest wait.", type: string}
        retry_after_ms: {description: The shortest wait after which the same request passes., type: integer, format: int64, minimum: 0}
        never: {description: In place of retry_after_ms if no wait will help., type: string, enum: [blocked, cost_too_high]}
        delay_ms: {description: How long to wait before going ahead., type: integer, format: int64, minimum: 0}
        limits:
          description: Each rule that applied, except unlimited ones.
          type: array
          items: {$ref: "#/components/schemas/Standing"}
        skipped: {description: Rules that exempted the request for lack of their key., type: array, items: {type: string}}
        degraded: {description: The degrade rules that an admitted request did not fit., type: array, items: {type: string}}
        shadowed: {description: The shadow rules that would have refused., type: array, items: {type: string}}
        ticket: {$ref: "#/components/schemas/Ticket"}
        response: {$ref: "#/components/schemas/FinishedResponse"}
        needs: {$ref: "#/components/schemas/Needs"}
    Standing:
      type: object
      additionalProperties: false
      required: [rule, limit, used, remaining, reset_after_ms]
      properties:
        rule: {type: string}
        limit: {type: integer, format: int64, minimum: 0}
        used: {type: integer, format: int64, minimum: 0}
        remaining: {type: integer, format: int64, minimum: 0}
        reset_after_ms: {description: The time until nothing is used., type: integer, format: int64, minimum: 0}
    Settlement:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: {$ref: "#/components/schemas/Ticket"}
        attributes: {$ref: "#/components/schemas/Attributes"}
        response: {$ref: "#/components/schemas/Response"}
    Settled:
      type: object
      additionalProperties: false
      required: [settled]
      properties:
        settled: {type: boolean, enum: [true]}
    Renewal:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: {$ref: "#/components/schemas/Ticket"}
    Renewed:
      type: object
      additionalProperties: false
      required: [renewed]
      properties:
        renewed: {type: boolean, enum: [true]}
    Health:
      type: object
      additionalProperties: false
      required: [status]
      properties:
        status: {type: string, enum: [ok, degraded]}
        store: {type: string, enum: [unavailable]}
        fallback_share: {type: number, minimum: 0, maximum: 1, description: The share of recent decisions that fell back.}
        round_trip_ms: {type: number, minimum: 0, description: "The last known round trip to the store, or 0."}
    Problem:
      description: RFC 9457.
      type: object
      additionalProperties: false
      required: [title, status, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {description: The cause., type: string}
        response: {$ref: "#/components/schemas/FinishedResponse"}
        needs: {$ref: "#/components/schemas/Needs"}
        needs_body: {description: A rule reads the body that the check left out., type: boolean, enum: [true]}
