// A client for POSTs over HTTP/1.1, on connections that are kept alive.
// With node:http, a lone check takes several times the CPU time.

import net from "node:net";
import tls from "node:tls";

const IDLE_MS = 30_000; // a check sent just as Weir closes an idle connection would pass unjudged

export interface HttpResponse {
  status: number;
  text: string;
}

export class HttpClient {
  readonly #url: URL;
  readonly #prefix: string;
  readonly #headers: string;
  readonly #idle: HttpConnection[] = [];

  /** headers are lines that each end in CRLF. */
  constructor(url: URL, headers: string) {
    this.#url = url;
    this.#prefix = url.pathname.replace(/\/+$/, "");
    this.#headers = `Host: ${url.host}\r\n${headers}`;
  }

  /** Sends a request on a connection of its own. To give it up, destroy that. */
  post(path: string, body: string): { connection: HttpConnection; response: Promise<HttpResponse> } {
    let connection = this.#idle.pop();
    while (connection && !connection.isOpen) {
      connection = this.#idle.pop();
    }
    const used = connection ?? new HttpConnection(this.#dial(), () => this.#idle.push(used));
    const head = `POST ${this.#prefix}${path} HTTP/1.1\r\n${this.#headers}Content-Length: ${Buffer.byteLength(body)}\r\n\r\n`;
    return { connection: used, response: used.send(head + body) };
  }

  close(): void {
    this.#idle.splice(0).forEach((connection) => connection.destroy());
  }

  #dial(): net.Socket {
    const host = this.#url.hostname.replace(/^\[|\]$/g, "");
    const socket =
      this.#url.protocol === "https:"
        ? tls.connect({ host, port: Number(this.#url.port || 443), servername: net.isIP(host) ? undefined : host })
        : net.connect({ host, port: Number(this.#url.port || 80) });
    return socket.setNoDelay().unref(); // a call's timer keeps the process alive
  }
}

export class HttpConnection {
  readonly #socket: net.Socket;
  readonly #onIdle: () => void;
  #received: Buffer = Buffer.alloc(0);
  #waiting?: { resolve(response: HttpResponse): void; reject(error: Error): void };

  constructor(socket: net.Socket, onIdle: () => void) {
    this.#socket = socket;
    this.#onIdle = onIdle;
    socket.on("data", (data: Buffer) => this.#read(data));
    socket.setTimeout(IDLE_MS).on("timeout", () => this.#waiting ?? this.destroy());
    socket.on("error", (error) => this.#waiting?.reject(error));
    socket.on("close", () => this.#waiting?.reject(new Error("it closed the connection")));
  }

  get isOpen(): boolean {
    return this.#socket.readyState === "open";
  }

  send(request: string): Promise<HttpResponse> {
    return new Promise((resolve, reject) => {
      this.#waiting = { resolve, reject };
      this.#socket.write(request);
    });
  }

  destroy(): void {
    this.#socket.destroy();
  }

  #read(data: Buffer): void {
    const received = this.#received.length > 0 ? Buffer.concat([this.#received, data]) : data;
    this.#received = received;
    const headEnd = received.indexOf("\r\n\r\n");
    const head = received.toString("latin1", 0, Math.max(headEnd, 0));
    const body = headEnd < 0 ? undefined : bodyOf(head, received.subarray(headEnd + 4));
    if (body) {
      const waiting = this.#waiting;
      this.#waiting = undefined;
      this.#received = Buffer.alloc(0);
      if (waiting && !/^connection: *close/im.test(head)) {
        this.#onIdle();
      } else {
        this.destroy();
      }
      waiting?.resolve({ status: Number(head.slice(9, 12)), text: body.toString() });
    }
  }
}

/** Returns a response's body, once all of it is among the bytes that follow its head. */
function bodyOf(head: string, bytes: Buffer): Buffer | undefined {
  if (!/^transfer-encoding: *chunked/im.test(head)) {
    return bytes.length >= Number(/^content-length: *(\d+)/im.exec(head)?.[1] ?? 0) ? bytes : undefined;
  }
  const chunks: Buffer[] = [];
  for (let at = 0; ; ) {
    const start = bytes.indexOf("\r\n", at) + 2;
    const size = parseInt(bytes.toString("latin1", at, start), 16);
    if (start <= at + 1 || !(size >= 0 && start + size + 2 <= bytes.length)) {
      return undefined;
    }
    if (size === 0) {
      return Buffer.concat(chunks);
    }
    chunks.push(bytes.subarray(start, start + size));
    at = start + size + 2;
  }
}
