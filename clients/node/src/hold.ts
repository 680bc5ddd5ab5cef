import type { Answer, Attributes, DescribedResponse } from "./protocol.js";

const RENEW_EVERY_MS = 10_000;

/** Makes a call on a ticket. It reports a failure, and never rejects. */
export type TicketCall = (path: string, body: object) => Promise<void>;

/**
 * An answer whose charge is settled later: an estimate of a cost, or a concurrency slot.
 * It is renewed until it is settled, or is no longer reachable.
 */
export class Hold {
  readonly #call: TicketCall;
  #reported: Attributes = {};
  #renewal?: NodeJS.Timeout;
  #settled?: Promise<void>;

  constructor(
    readonly answer: Answer,
    call: TicketCall,
  ) {
    this.#call = call;
    if (answer.ticket) {
      this.#renewal = keepRenewing(new WeakRef(this), answer.ticket, call);
    }
  }

  get allowed(): boolean {
    return this.answer.allowed;
  }

  /** Notes attributes, such as the true cost, for whoever settles. */
  report(attributes: Attributes): void {
    Object.assign(this.#reported, attributes);
  }

  /** Frees any slots, and corrects the charge by the attributes. Only the first call counts. */
  settle(attributes?: Attributes, response?: DescribedResponse): Promise<void> {
    clearInterval(this.#renewal);
    const { ticket } = this.answer;
    this.#settled ??= ticket
      ? this.#call("/v1/settle", { ticket, attributes: { ...this.#reported, ...attributes }, response })
      : Promise.resolve();
    return this.#settled;
  }
}

function keepRenewing(hold: WeakRef<Hold>, ticket: string, call: TicketCall): NodeJS.Timeout {
  const timer = setInterval(() => (hold.deref() ? void call("/v1/renew", { ticket }) : clearInterval(timer)), RENEW_EVERY_MS);
  return timer.unref();
}
