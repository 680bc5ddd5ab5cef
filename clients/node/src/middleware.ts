// What every middleware does, in no particular framework.

import { setTimeout as sleep } from "node:timers/promises";

import { Connection, type ClientOptions } from "./connection.js";
import { WeirError } from "./errors.js";
import type { Hold } from "./hold.js";
import type { Answer, Attributes, DescribedRequest, Finished, Message, Needs, Reply } from "./protocol.js";

const MAX_SENDS = 4; // of one check: for the needs, for the body, and through a reload
const MAX_RESPONSE_BYTES = 4 * 1024 * 1024; // that Weir reads
const CLIENT_CLOSED = 499;

/** The request header that tells a handler which degrade rules did not fit. One that the client sent is dropped. */
export const DEGRADED = "weir-degraded";

export interface MiddlewareOptions<Args extends unknown[]> extends ClientOptions {
  /** Supplies the application's own attributes, such as user or plan. */
  attributes?: (...args: Args) => Attributes | Promise<Attributes>;
  /** Lets a request pass with no check. */
  skip?: (...args: Args) => boolean;
}

export type HeaderReader = (name: string) => string | string[] | undefined;

/** A request as a framework has it. */
export interface Incoming {
  method: string;
  url: string;
  peer?: string;
  header: HeaderReader;
  /** 0 if there is no body, and -1 if its size is not known. */
  bodySize: number;
  /** Reads the body, or more than limit bytes of it, and leaves it for the application to read. */
  readBody(limit: number): Promise<Body>;
}

export interface Body {
  bytes: Uint8Array;
  /** Headers that describe the bytes, in place of the request's own. */
  headers?: Record<string, string>;
}

export interface Refusal {
  status: number;
  headers: Record<string, string>;
  body: Uint8Array<ArrayBuffer>;
}

const holds = new WeakMap<object, Hold>();

/** Returns the hold of a request that a middleware has admitted: to read its answer, or to report its true cost. */
export function holdOf(request: object): Hold | undefined {
  return holds.get(request);
}

/** An admitted request. If it has a ticket, tell it of the response, and then end it. */
export class Admission {
  #status = CLIENT_CLOSED;
  #headers: Message["headers"] = {};
  #chunks?: Uint8Array[];
  #size = 0;

  constructor(
    readonly hold: Hold,
    readonly headers: Record<string, string>,
    readonly needs: Needs,
  ) {}

  get hasTicket(): boolean {
    return this.hold.answer.ticket !== undefined;
  }

  /** The value for the header DEGRADED, if any. */
  get degraded(): string | undefined {
    return this.headers["Weir-Degraded"];
  }

  async sitOutDelay(): Promise<void> {
    if (this.hold.answer.delay_ms > 0) {
      await sleep(this.hold.answer.delay_ms);
    }
  }

  begin(status: number, header: HeaderReader): void {
    this.#status = status;
    this.#headers = pick(this.needs.response_headers, header);
    this.#chunks = this.needs.response_body.length > 0 ? [] : undefined;
  }

  write(chunk: Uint8Array | string, encoding?: BufferEncoding): void {
    if (this.#chunks) {
      const copy = typeof chunk === "string" ? Buffer.from(chunk, encoding) : Buffer.from(chunk);
      this.#size += copy.length;
      this.#chunks.push(copy);
      this.#chunks = this.#size > MAX_RESPONSE_BYTES ? undefined : this.#chunks;
    }
  }

  end(): Promise<void> {
    const body_base64 = this.#chunks && Buffer.concat(this.#chunks).toString("base64");
    this.#chunks = undefined;
    return this.hold.settle(undefined, { status: this.#status, headers: this.#headers, body_base64 });
  }
}

export class Guard<Args extends [object, ...unknown[]]> {
  readonly #connection: Connection;
  // No server has this version, so the first check is answered with the true needs.
  #needs: Needs = { version: "none", headers: [], query: false, max_body_bytes: 0, response_headers: [], response_body: [] };

  constructor(readonly options: MiddlewareOptions<Args>) {
    this.#connection = new Connection(options);
  }

  /** Judges a request. args are for the attributes function, and the first of them for holdOf. */
  async judge(incoming: Incoming, args: Args): Promise<Admission | Refusal> {
    const attributes = await this.options.attributes?.(...args);
    let answer: Answer;
    let finished: Finished | undefined;
    try {
      const reply = await this.#ask(incoming, attributes);
      finished = reply.response;
      if (finished?.status) {
        const body = finished.body_base64 ? Buffer.from(finished.body_base64, "base64") : Buffer.from(finished.body ?? "");
        return { status: finished.status, headers: finished.headers, body };
      }
      if (!("allowed" in reply)) {
        throw new WeirError(reply.status, reply.detail);
      }
      answer = reply;
    } catch (error) {
      if (error instanceof WeirError) {
        this.#connection.report(error);
        return failure([400, 413].includes(error.status) ? 400 : 503);
      }
      answer = this.#connection.unjudged(error);
    }
    if (!answer.allowed) {
      return failure(503);
    }
    const hold = this.#connection.hold(answer);
    holds.set(args[0], hold);
    return new Admission(hold, finished?.headers ?? {}, this.#needs);
  }

  async #ask(incoming: Incoming, attributes?: Attributes): Promise<Reply> {
    let body: Body | undefined;
    for (let sends = 1; ; sends++) {
      const request = describe(incoming, this.#needs, body);
      const reply = await this.#connection.transport.check({ attributes, request, needs: this.#needs.version });
      this.#needs = reply.needs ?? this.#needs;
      if ("allowed" in reply || reply.status !== 409 || sends === MAX_SENDS) {
        return reply;
      }
      if (reply.needs_body) {
        body ??= await incoming.readBody(this.#needs.max_body_bytes);
      }
    }
  }
}

function describe(incoming: Incoming, needs: Needs, body?: Body): DescribedRequest {
  const { method, peer } = incoming;
  const url = needs.query ? incoming.url : incoming.url.split("?", 1)[0];
  const request: DescribedRequest = { method, url, peer, headers: pick(needs.headers, incoming.header) };
  if (body && body.bytes.length <= needs.max_body_bytes) {
    request.body_base64 = Buffer.from(body.bytes).toString("base64");
    Object.assign(request.headers, body.headers);
  } else {
    request.body_size = body?.bytes.length ?? (incoming.bodySize || undefined);
  }
  return request;
}

function pick(names: string[], header: HeaderReader): Message["headers"] {
  const headers: Message["headers"] = {};
  for (const name of names) {
    const value = header(name);
    if (value !== undefined) {
      headers[name] = value;
    }
  }
  return headers;
}

/** The refusal of a request for which Weir has given no finished answer. */
function failure(status: 400 | 503): Refusal {
  const title = status === 400 ? "Bad Request" : "Service Unavailable";
  const body = Buffer.from(`${JSON.stringify({ title, status, detail: "the rate limit could not be checked" })}\n`);
  return { status, headers: { "Content-Type": "application/problem+json", "Cache-Control": "no-store" }, body };
}
