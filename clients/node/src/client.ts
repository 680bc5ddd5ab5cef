import { setTimeout as sleep } from "node:timers/promises";

import { Connection, type ClientOptions } from "./connection.js";
import { WeirError } from "./errors.js";
import type { Hold } from "./hold.js";
import type { Answer, Attributes, Check } from "./protocol.js";

export type { ClientOptions };

// A slot may be freed, or a charge refunded, long before retry_after_ms.
const LONGEST_POLL_MS = 500;
const LONGEST_DELAY_MS = 24 * 60 * 60 * 1000;

export interface CheckOptions {
  /** The only rules to consider. */
  rules?: string[];
  /** Judge, and charge nothing. */
  peek?: boolean;
  /** Charge even if it does not fit, for work that is done already. */
  force?: boolean;
}

export interface WaitOptions {
  rules?: string[];
  /** The longest to wait for a turn. */
  maxWaitMs?: number;
  signal?: AbortSignal;
}

/** A client of Weir's decision API. Its methods reject with a WeirError if Weir answers with an error. */
export class Client {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    this.#connection = new Connection(options);
  }

  /** Asks whether a request may go ahead right now, and charges it if so. For a concurrent limit, use hold. */
  check(attributes: Attributes, { rules, peek, force }: CheckOptions = {}): Promise<Answer> {
    return this.#ask({ attributes, rules, peek, force, max_wait_ms: 0 });
  }

  /** Waits until a request may go ahead. It is refused only if its turn would never come, or not within maxWaitMs. */
  async wait(attributes: Attributes, options: WaitOptions = {}): Promise<Answer> {
    const hold = await this.hold(attributes, { ...options, maxWaitMs: options.maxWaitMs ?? Infinity });
    await hold.settle();
    return hold.answer;
  }

  /** Charges an estimate or takes a slot, until the Hold is settled. It waits for its turn only if maxWaitMs is set. */
  async hold(attributes: Attributes, { rules, maxWaitMs = 0, signal }: WaitOptions = {}): Promise<Hold> {
    const end = performance.now() + maxWaitMs;
    const left = (): number => Math.max(Math.floor(end - performance.now()), 0);
    for (;;) {
      signal?.throwIfAborted();
      const answer = await this.#ask({ attributes, rules, max_wait_ms: Math.min(left(), LONGEST_DELAY_MS) });
      const pause = Math.min(answer.retry_after_ms ?? Infinity, LONGEST_POLL_MS);
      if (answer.allowed || answer.never || pause >= left()) {
        return this.#sitOut(this.#connection.hold(answer), signal);
      }
      await sleep(pause, undefined, { signal });
    }
  }

  /** Closes the connections. Idle ones never keep a process alive. */
  close(): void {
    this.#connection.transport.close();
  }

  async #sitOut(hold: Hold, signal?: AbortSignal): Promise<Hold> {
    try {
      if (hold.answer.delay_ms > 0) {
        await sleep(hold.answer.delay_ms, undefined, { signal });
      }
      return hold;
    } catch (error) {
      await hold.settle();
      throw error;
    }
  }

  #ask(check: Check): Promise<Answer> {
    return this.#connection.transport.check(check).then(
      (reply) => {
        if ("allowed" in reply) {
          return reply;
        }
        throw new WeirError(reply.status, reply.detail);
      },
      (error: unknown) => this.#connection.unjudged(error),
    );
  }
}
