// The requests and responses of node:http, on which Express and Fastify both run.

import type { IncomingMessage, ServerResponse } from "node:http";

import { DEGRADED, type Admission, type Body, type Incoming } from "./middleware.js";

/** parsed is what a body parser has made of the body, if one has run. */
export function incomingOf(request: IncomingMessage, url: string, parsed: unknown): Incoming {
  const { "content-length": length, "transfer-encoding": coding } = request.headers;
  const mayHaveBody = request.httpVersionMajor > 1 && !["GET", "HEAD", "OPTIONS"].includes(request.method ?? "");
  return {
    method: request.method ?? "GET",
    url,
    peer: request.socket.remoteAddress,
    header: (name) => linesOf(request, name) ?? (name === "host" ? linesOf(request, ":authority") : undefined),
    bodySize: Number(length ?? (coding || mayHaveBody ? -1 : 0)),
    readBody: async (limit) => (request.readableEnded ? serialize(parsed) : { bytes: await peek(request, limit) }),
  };
}

/** Returns the values of a header. request.headers would hide that it is repeated. */
export function linesOf({ rawHeaders }: IncomingMessage, name: string): string[] | undefined {
  let lines: string[] | undefined;
  for (let i = 0; i < rawHeaders.length; i += 2) {
    if (rawHeaders[i].length === name.length && rawHeaders[i].toLowerCase() === name) {
      (lines ??= []).push(rawHeaders[i + 1]);
    }
  }
  return lines;
}

// The bytes are gone, so Weir is shown what the application will act on.
function serialize(parsed: unknown): Body {
  if (typeof parsed === "string" || parsed instanceof Uint8Array) {
    return { bytes: Buffer.from(parsed), headers: { "content-encoding": "identity" } };
  }
  const headers = { "content-type": "application/json", "content-encoding": "identity" };
  return { bytes: Buffer.from(JSON.stringify(parsed ?? {})), headers };
}

// peek puts back what it has read before the stream can end, so a later parser finds the whole body.
function peek(request: IncomingMessage, limit: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const aborted = (): void => reject(Object.assign(new Error("the request's body was cut short"), { status: 400 }));
    const read = (): void => {
      while (request.readableLength > 0) {
        const chunk = request.read() as Buffer;
        chunks.push(chunk);
        size += chunk.length;
      }
      if (request.complete || size > limit) {
        const bytes = Buffer.concat(chunks);
        request.off("readable", read).off("close", aborted).unshift(bytes);
        resolve(bytes);
      }
    };
    if (request.destroyed) {
      aborted();
    } else if (request.complete) {
      read();
    } else {
      request.on("readable", read).on("close", aborted);
    }
  });
}

/** Sits out an admitted request's delay, and settles it by its response. It returns false if the client has left. */
export async function follow(admission: Admission, response: ServerResponse): Promise<boolean> {
  if (admission.degraded) {
    response.req.headers[DEGRADED] = admission.degraded;
  } else {
    delete response.req.headers[DEGRADED];
  }
  if (admission.hasTicket) {
    watch(admission, response);
    response.once("close", () => void admission.end());
  }
  await admission.sitOutDelay();
  if (response.destroyed) {
    await admission.end();
  }
  return !response.destroyed;
}

// The end of the response waits for the settlement, or the client's next request could find its slot still taken.
function watch(admission: Admission, response: ServerResponse): void {
  const write = response.write.bind(response);
  const end = response.end.bind(response);
  let begun = false;
  let ended = false;
  let left = Infinity; // of a declared length, with which the client needs no end
  const note = ([chunk, encoding]: unknown[]): void => {
    if (!begun) {
      begun = true;
      admission.begin(response.statusCode, (name) => response.getHeader(name)?.toString());
      left = Number(response.getHeader("content-length") ?? Infinity);
    }
    if (typeof chunk === "string" || chunk instanceof Uint8Array) {
      const charset = typeof encoding === "string" ? (encoding as BufferEncoding) : undefined;
      admission.write(chunk, charset);
      left -= Buffer.byteLength(chunk, charset);
    }
  };
  const callOnceSettled = (method: typeof write | typeof end, args: unknown[]): void => {
    // Frameworks go by headersSent and writableEnded to tell that a request has been answered.
    if (!response.headersSent) {
      response.writeHead(response.statusCode);
    }
    admission
      .end()
      .then(() => void Reflect.apply(method, response, args))
      .catch((error: Error) => response.destroy(error));
  };
  response.setHeader("Weir", "").removeHeader("Weir"); // from now on, getHeader also finds those given to writeHead
  response.write = (...args: unknown[]) => {
    if (ended) {
      return false;
    }
    note(args);
    if (left <= 0) {
      callOnceSettled(write, args);
      return true;
    }
    return Reflect.apply(write, response, args) as boolean;
  };
  response.end = (...args: unknown[]) => {
    if (!ended) {
      ended = true;
      note(args);
      callOnceSettled(end, args);
      Object.defineProperty(response, "writableEnded", { value: true });
    }
    return response;
  };
}
