import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";

import { Admission, Guard, type MiddlewareOptions } from "./middleware.js";
import { follow, incomingOf } from "./node-http.js";

export { holdOf } from "./middleware.js";

export interface FastifyOptions extends MiddlewareOptions<[request: FastifyRequest]> {
  /** When a request is judged: at "onRequest" by default, or at "preHandler" if its user is known only then. */
  hook?: "onRequest" | "preHandler";
}

/** A Fastify plugin that has Weir judge each request: app.register(weir, { url }). */
// eslint-disable-next-line @typescript-eslint/require-await -- Fastify knows a plugin with no callback by its promise
export async function weir(app: FastifyInstance, options: FastifyOptions): Promise<void> {
  const guard = new Guard(options);

  async function admit(request: FastifyRequest, reply: FastifyReply): Promise<boolean> {
    const outcome = await guard.judge(incomingOf(request.raw, request.url, request.body), [request]);
    reply.headers(outcome.headers);
    if (outcome instanceof Admission) {
      return follow(outcome, reply.raw);
    }
    reply.code(outcome.status).send(outcome.body);
    request.raw.resume(); // drops what is left of an upload
    return false;
  }

  app.addHook(options.hook ?? "onRequest", (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => {
    if (options.skip?.(request)) {
      done();
    } else {
      admit(request, reply).then((admitted) => admitted && done(), done);
    }
  });
}

// Without this mark, Fastify would apply the hook only to routes that the plugin itself adds.
Object.assign(weir, { [Symbol.for("skip-override")]: true });
