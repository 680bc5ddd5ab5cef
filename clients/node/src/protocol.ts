// The JSON of the decision API. docs/openapi.yaml has the whole of it.

/** What a policy matches, keys and costs on. Only llm.usage may be an object. */
export type Attributes = Record<string, string | number | boolean | object | null | undefined>;

/** Where a caller stands under one rule. */
export interface Standing {
  rule: string;
  limit: number;
  used: number;
  remaining: number;
  reset_after_ms: number;
}

/** Weir's answer to a check. */
export interface Answer {
  allowed: boolean;
  refused_by?: string;
  /** The shortest wait after which the same check passes. */
  retry_after_ms?: number;
  /** Set in place of retry_after_ms if no wait will help. */
  never?: "blocked" | "cost_too_high";
  delay_ms: number;
  limits: Standing[];
  skipped?: string[];
  degraded?: string[];
  shadowed?: string[];
  ticket?: string;
  /** Set by the client if Weir was unavailable, so that whenUnavailable decided. */
  unjudged?: true;
}

export interface Needs {
  version: string;
  headers: string[];
  query: boolean;
  max_body_bytes: number;
  response_headers: string[];
  response_body: string[];
}

export interface Message {
  headers: Record<string, string | string[]>;
  body_base64?: string;
}

export interface DescribedRequest extends Message {
  method: string;
  url: string;
  peer?: string;
  body_size?: number;
}

export interface DescribedResponse extends Message {
  status: number;
}

export interface Check {
  attributes?: Attributes;
  rules?: string[];
  peek?: boolean;
  force?: boolean;
  max_wait_ms?: number;
  request?: DescribedRequest;
  needs?: string;
}

/** What to send to the client of a request. It has a status only if the request is not to be served. */
export interface Finished {
  headers: Record<string, string>;
  status?: number;
  body?: string;
  body_base64?: string;
}

export interface Problem {
  status: number;
  detail: string;
}

export type Reply = (Answer | Problem) & { response?: Finished; needs?: Needs; needs_body?: true };
