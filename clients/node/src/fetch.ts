import type { IncomingMessage } from "node:http";

import { Admission, DEGRADED, Guard, type Body, type Incoming, type MiddlewareOptions } from "./middleware.js";
import { linesOf } from "./node-http.js";

export { holdOf } from "./middleware.js";

type Args = [request: Request, ...rest: unknown[]];

export interface FetchOptions extends MiddlewareOptions<Args> {
  /** Returns the address that the request came from, which a Request lacks. By default it is found for Hono on Node. */
  peer?: (...args: Args) => string | undefined;
}

/** Returns a function that puts Weir in front of a fetch-style handler, such as Hono's app.fetch or a Next.js route. */
export function weir(options: FetchOptions = {}) {
  const guard = new Guard(options);

  return <R extends Request, Rest extends unknown[]>(handler: (request: R, ...rest: Rest) => Response | Promise<Response>) =>
    async (request: R, ...rest: Rest): Promise<Response> => {
      if (options.skip?.(request, ...rest)) {
        return handler(request, ...rest);
      }
      const raw = (rest[0] as HonoBindings | undefined)?.incoming;
      const peer = options.peer ? options.peer(request, ...rest) : raw?.socket.remoteAddress;
      const outcome = await guard.judge(incomingOf(request, peer, raw), [request, ...rest]);
      if (outcome instanceof Admission) {
        if (outcome.degraded) {
          request.headers.set(DEGRADED, outcome.degraded);
        } else if (request.headers.has(DEGRADED)) {
          request.headers.delete(DEGRADED);
        }
        return serve(outcome, request, () => handler(request, ...rest));
      }
      return new Response(outcome.body.length > 0 ? outcome.body : null, { status: outcome.status, headers: outcome.headers });
    };
}

/** What Hono's server for Node passes after the request. */
interface HonoBindings {
  incoming?: IncomingMessage;
}

function incomingOf(request: Request, peer?: string, raw?: IncomingMessage): Incoming {
  const hasBody = !["GET", "HEAD", "OPTIONS"].includes(request.method);
  return {
    method: request.method,
    url: request.url,
    peer,
    header(name) {
      const lines = raw && linesOf(raw, name); // a Request joins them
      return lines && lines.length > 1 ? lines : (request.headers.get(name) ?? undefined);
    },
    bodySize: Number(request.headers.get("content-length") ?? (hasBody ? -1 : 0)),
    readBody: (limit) => readCopy(request, limit),
  };
}

async function readCopy(request: Request, limit: number): Promise<Body> {
  const reader = request.clone().body?.getReader();
  const chunks: Uint8Array[] = [];
  for (let size = 0; reader && size <= limit; ) {
    const { value } = await reader.read();
    if (!value) {
      break;
    }
    chunks.push(value);
    size += value.length;
  }
  reader?.cancel().catch(() => {}); // it resolves only once the application has done with its own copy
  return { bytes: Buffer.concat(chunks) };
}

async function serve(admission: Admission, request: Request, handle: () => Response | Promise<Response>): Promise<Response> {
  if (admission.hasTicket) {
    request.signal.addEventListener("abort", () => void admission.end());
  }
  await admission.sitOutDelay();
  if (request.signal.aborted) {
    await admission.end();
    return new Response(null, { status: 499 });
  }
  let response: Response;
  try {
    response = await handle();
  } catch (error) {
    admission.begin(500, () => undefined);
    await admission.end();
    throw error;
  }
  const headers = new Headers(admission.headers);
  response.headers.forEach((_, name) => headers.delete(name));
  response.headers.forEach((value, name) => headers.append(name, value));
  let { body } = response;
  if (admission.hasTicket) {
    admission.begin(response.status, (name) => headers.get(name) ?? undefined);
    if (body && request.method !== "HEAD") {
      body = watched(admission, body, Number(headers.get("content-length") ?? Infinity));
    } else {
      await admission.end();
    }
  }
  return new Response(body, { status: response.status, statusText: response.statusText, headers });
}

// The end of the body waits for the settlement, or the client's next request could find its slot still taken.
function watched(admission: Admission, body: ReadableStream<Uint8Array>, left: number): ReadableStream<Uint8Array<ArrayBuffer>> {
  const reader = body.getReader();
  return new ReadableStream({
    async pull(controller) {
      const { value } = await reader.read().catch(async (error: unknown) => {
        await admission.end();
        throw error;
      });
      if (value) {
        admission.write(value);
        left -= value.length;
      }
      if (!value || left <= 0) {
        await admission.end();
      }
      return value ? controller.enqueue(value as Uint8Array<ArrayBuffer>) : controller.close();
    },
    async cancel(reason) {
      await Promise.all([admission.end(), reader.cancel(reason)]);
    },
  });
}
