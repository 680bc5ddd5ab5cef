import { UnavailableError, WeirError } from "./errors.js";
import { Hold } from "./hold.js";
import type { Answer } from "./protocol.js";
import { Transport } from "./transport.js";

export interface ClientOptions {
  /** The address of the decision API. By default http://127.0.0.1:8081. */
  url?: string;
  /** The server's --api-token. */
  token?: string;
  /** How long to wait for Weir: 2000 by default. Keep it above the store's timeout, which is up to 1 s. */
  timeoutMs?: number;
  /** What becomes of a check after a timeout or a failed connection: "allow" by default. */
  whenUnavailable?: "allow" | "refuse";
  /** Hears of each failure that is not thrown. By default they go to console.warn, at most one in 10 s. */
  onError?: (error: Error) => void;
}

/** What the client and the middleware share: the transport, and what to do when it fails. */
export class Connection {
  readonly transport: Transport;
  readonly report: (error: Error) => void;
  readonly #allows: boolean;

  constructor({ url, token, timeoutMs = 2000, whenUnavailable = "allow", onError = throttledWarning() }: ClientOptions) {
    if (!(timeoutMs > 0 && timeoutMs < 2 ** 31) || !["allow", "refuse"].includes(whenUnavailable)) {
      throw new TypeError('weir-client: timeoutMs must be above 0, and whenUnavailable "allow" or "refuse"');
    }
    this.transport = new Transport(url ?? "http://127.0.0.1:8081", token, timeoutMs, onError);
    this.report = onError;
    this.#allows = whenUnavailable === "allow";
  }

  /** Returns the answer to a check that Weir was not there to judge. Any other error is thrown. */
  unjudged(error: unknown): Answer {
    if (!(error instanceof UnavailableError)) {
      throw error;
    }
    const outcome = this.#allows ? "passes unjudged" : "is refused";
    this.report(new UnavailableError(`${error.message}, so a check ${outcome}`, { cause: error.cause }));
    return { allowed: this.#allows, unjudged: true, retry_after_ms: this.#allows ? 0 : 1000, delay_ms: 0, limits: [] };
  }

  hold(answer: Answer): Hold {
    return new Hold(answer, this.#callOnTicket);
  }

  readonly #callOnTicket = async (path: string, body: { ticket?: string }): Promise<void> => {
    try {
      await this.transport.post(path, body);
    } catch (error) {
      this.report(error as Error);
      // Anything else was thrown by JSON.stringify.
      const isMalformed = error instanceof WeirError ? [400, 413].includes(error.status) : !(error instanceof UnavailableError);
      if (path === "/v1/settle" && isMalformed) {
        await this.transport.post(path, { ticket: body.ticket }).catch(this.report); // the slots are still to be freed
      }
    }
  };
}

function throttledWarning(): (error: Error) => void {
  let quietUntil = 0;
  let failures = 0;
  return (error) => {
    failures++;
    if (Date.now() >= quietUntil) {
      quietUntil = Date.now() + 10_000;
      console.warn(`weir-client: ${error.message} (${failures} so far)`);
    }
  };
}
