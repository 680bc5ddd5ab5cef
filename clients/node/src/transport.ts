import { UnavailableError, WeirError } from "./errors.js";
import { HttpClient, type HttpConnection, type HttpResponse } from "./http.js";
import type { Check, Reply } from "./protocol.js";

// A batch is small enough that Weir works on one while this process reads another.
const MAX_BATCH_CHECKS = 128;
const MAX_BATCH_CHARS = 256 * 1024;
const MAX_BATCHES_IN_FLIGHT = 16;
const MAX_CHECK_CHARS = 64 * 1024; // Weir's own limit, which leaves out a request's body
const LATE_TIMER_MS = 20;

interface Waiter {
  text: string;
  resolve(reply: Reply): void;
  reject(error: Error): void;
}

interface Batch {
  waiters: Waiter[];
  chars: number;
  deadline: Deadline;
}

type OnExpiry = (connection: HttpConnection, error: Error, reject: (error: Error) => void) => void;

const abort: OnExpiry = (connection, error, reject) => {
  reject(error);
  connection.destroy();
};

/** A timeout that leaves out one stretch in which the event loop was blocked, since that is not Weir's fault. */
class Deadline {
  onExpiry: (error: Error) => void = () => {};
  #timer: NodeJS.Timeout;

  constructor(ms: number) {
    const due = performance.now() + ms;
    const expire = (): void => this.onExpiry(new UnavailableError(`Weir did not answer within ${ms} ms`));
    this.#timer = setTimeout(() => {
      const late = performance.now() - due;
      if (late > LATE_TIMER_MS) {
        this.#timer = setTimeout(expire, Math.min(late, ms));
      } else {
        expire();
      }
    }, ms);
  }

  clear(): void {
    clearTimeout(this.#timer);
  }
}

/** Calls the decision API. No call that Weir may have acted on is ever sent twice. */
export class Transport {
  readonly #http: HttpClient;
  readonly #timeoutMs: number;
  readonly #report: (error: Error) => void;
  #queue: Batch[] = [];
  #inFlight = 0;
  // Batches that have timed out. They stay in flight, since a late answer may bring slots that nobody else can free.
  readonly #overdue = new Set<HttpConnection>();
  #isProbing = false;

  constructor(url: string, token: string | undefined, timeoutMs: number, report: (error: Error) => void) {
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
      throw new TypeError("weir-client: url must be that of the decision API, such as http://127.0.0.1:8081");
    }
    if (token && !/^[ -~]*$/.test(token.trim())) {
      throw new TypeError("weir-client: the token must be printable ASCII");
    }
    const authorization = token ? `Authorization: Bearer ${token.trim()}\r\n` : "";
    this.#http = new HttpClient(new URL(url), `Content-Type: application/json\r\n${authorization}`);
    this.#timeoutMs = timeoutMs;
    this.#report = report;
  }

  /** Sends a check, in one batch with those that are made in the same turn of the event loop. */
  check(check: Check): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const text = JSON.stringify(check);
      if (text.length - (check.request?.body_base64?.length ?? 0) > MAX_CHECK_CHARS) {
        throw new WeirError(413, `the check is over ${MAX_CHECK_CHARS} bytes`);
      }
      const last = this.#queue.at(-1);
      const fits = last && last.waiters.length < MAX_BATCH_CHECKS && last.chars + text.length <= MAX_BATCH_CHARS;
      const batch = fits ? last : this.#openBatch();
      batch.waiters.push({ text, resolve, reject });
      batch.chars += text.length;
    });
  }

  /** Makes any other call. */
  async post(path: string, body: object): Promise<void> {
    await this.#send(path, JSON.stringify(body), new Deadline(this.#timeoutMs), abort);
  }

  close(): void {
    this.#http.close();
    this.#overdue.forEach((connection) => connection.destroy());
  }

  #openBatch(): Batch {
    const batch: Batch = { waiters: [], chars: 0, deadline: new Deadline(this.#timeoutMs) };
    batch.deadline.onExpiry = (error) => {
      this.#queue = this.#queue.filter((other) => other !== batch);
      this.#giveUp(batch.waiters, error);
    };
    this.#queue.push(batch);
    setImmediate(() => this.#flush());
    return batch;
  }

  #flush(): void {
    for (const batch of this.#queue.splice(0, MAX_BATCHES_IN_FLIGHT - this.#inFlight)) {
      this.#inFlight++;
      void this.#run(batch.waiters, batch.deadline).then(() => {
        this.#inFlight--;
        setImmediate(() => this.#flush());
      });
    }
  }

  #giveUp(waiters: Waiter[], error: Error): void {
    waiters.forEach((waiter) => waiter.reject(error));
    if (!this.#isProbing) {
      this.#isProbing = true;
      void this.#probe().finally(() => (this.#isProbing = false));
    }
  }

  // If Weir answers a new call and still not the overdue ones, their connections are dead, and have to make room.
  async #probe(): Promise<void> {
    const overdue = [...this.#overdue];
    try {
      await this.#send("/v1/batch", '{"checks":[]}', new Deadline(this.#timeoutMs), abort);
      setTimeout(() => overdue.forEach((stuck) => this.#overdue.has(stuck) && stuck.destroy()), this.#timeoutMs).unref();
    } catch {
      // The next timeout is reported, and probes again.
    }
  }

  async #run(waiters: Waiter[], deadline: Deadline): Promise<void> {
    let overdue: HttpConnection | undefined;
    const keepListening: OnExpiry = (connection, error) => {
      overdue = connection;
      this.#overdue.add(connection);
      this.#giveUp(waiters, error);
    };
    try {
      const body = `{"checks":[${waiters.map((waiter) => waiter.text).join(",")}]}`;
      const sent = this.#send("/v1/batch", body, deadline, keepListening);
      const { answers } = (await sent) as { answers?: Reply[] };
      if (answers?.length !== waiters.length) {
        throw new WeirError(502, "that is not the decision API; check the url");
      }
      waiters.forEach((waiter, i) => (overdue ? this.#free(answers[i]) : waiter.resolve(answers[i])));
    } catch (error) {
      if (error instanceof WeirError && [400, 413].includes(error.status) && waiters.length > 1 && !overdue) {
        // None was judged. One check has spoilt the batch, and is to fail alone.
        await Promise.all(waiters.map((waiter) => this.#run([waiter], new Deadline(this.#timeoutMs))));
      } else {
        waiters.forEach((waiter) => waiter.reject(error as Error));
      }
    } finally {
      if (overdue) {
        this.#overdue.delete(overdue);
      }
    }
  }

  #free(reply: Reply): void {
    if ("ticket" in reply) {
      this.post("/v1/settle", { ticket: reply.ticket }).catch(this.#report);
    }
  }

  async #send(path: string, body: string, deadline: Deadline, onExpiry: OnExpiry): Promise<object> {
    const { connection, response } = this.#http.post(path, body);
    const { status, text } = await new Promise<HttpResponse>((resolve, reject) => {
      deadline.onExpiry = (error) => onExpiry(connection, error, reject);
      response.then(resolve, (cause: Error) => {
        reject(new UnavailableError(`Weir cannot be reached: ${cause.message || cause.name}`, { cause }));
      });
    }).finally(() => deadline.clear());
    const json = parse(text);
    if (status !== 200) {
      throw new WeirError(status, json.detail ?? "that is not the decision API; check the url");
    }
    return json;
  }
}

function parse(text: string): { detail?: string } {
  try {
    return Object(JSON.parse(text)) as object;
  } catch {
    return {};
  }
}
