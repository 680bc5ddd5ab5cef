import type { IncomingMessage, ServerResponse } from "node:http";

import { Admission, Guard, type MiddlewareOptions } from "./middleware.js";
import { follow, incomingOf } from "./node-http.js";

export { holdOf } from "./middleware.js";

type Request = IncomingMessage & { originalUrl?: string; body?: unknown };

/** Returns middleware for Express or Connect that has Weir judge each request. */
export function weir<R extends Request = Request>(
  options: MiddlewareOptions<[request: R]> = {},
): (request: R, response: ServerResponse, next: (error?: unknown) => void) => void {
  const guard = new Guard(options);

  async function admit(request: R, response: ServerResponse): Promise<boolean> {
    const outcome = await guard.judge(incomingOf(request, request.originalUrl ?? request.url ?? "/", request.body), [request]);
    for (const name in outcome.headers) {
      response.setHeader(name, outcome.headers[name]);
    }
    if (outcome instanceof Admission) {
      return follow(outcome, response);
    }
    response.statusCode = outcome.status;
    response.end(outcome.body);
    request.resume(); // drops what is left of an upload
    return false;
  }

  return (request, response, next) => {
    if (options.skip?.(request)) {
      next();
    } else {
      admit(request, response).then((admitted) => admitted && next(), next);
    }
  };
}
