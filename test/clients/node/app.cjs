// The apps of main_test.go. The argument names one.
const { createRequire } = require("node:module");
const { Readable } = require("node:stream");
const { setTimeout: sleep } = require("node:timers/promises");

const load = createRequire(`${__dirname}/../../../clients/node/`);

const LIMIT = 8 << 20;
const ROWS = '{"rows":7}';
const options = {
  url: process.env.WEIR_URL,
  token: process.env.WEIR_TOKEN,
  timeoutMs: Number(process.env.WEIR_TIMEOUT_MS),
  whenUnavailable: process.env.WEIR_WHEN_UNAVAILABLE,
};

const greeting = ({ account, password }) => `${account} ${password}`;

// X-Saw-Degraded shows what the handler was told.
const headersFor = (degraded = "") => ({
  "Content-Type": "application/json",
  "Content-Length": String(ROWS.length),
  "X-Rows": "5",
  "X-Saw-Degraded": degraded,
});

async function* ticks() {
  for (;;) {
    yield Buffer.from("tick\n");
    await sleep(20);
  }
}

function express(parsesFirst) {
  const express = load("express");
  const limiter = load("weir-client/express").weir(options);
  const parsers = [express.json({ limit: LIMIT }), express.urlencoded({ limit: LIMIT })];
  const app = express().use(parsesFirst ? [parsers, limiter] : [limiter, parsers]);
  app.post("/login", (req, res) => res.send(greeting(req.body)));
  app.get("/stream", (req, res) => Readable.from(ticks()).pipe(res));
  app.get("/:name", (req, res) => {
    res.status(Number(req.get("x-status") ?? 200)).set(headersFor(req.get("weir-degraded")));
    if (parsesFirst) {
      res.send(ROWS);
    } else {
      Readable.from([ROWS]).pipe(res); // as a file is sent: the client has it all before res.end is called
    }
  });
  return app.listen(0, "127.0.0.1");
}

function fastify() {
  const app = load("fastify")({ bodyLimit: LIMIT });
  app.register(load("weir-client/fastify").weir, options);
  app.addContentTypeParser("application/x-www-form-urlencoded", { parseAs: "string" }, async (_, text) =>
    Object.fromEntries(new URLSearchParams(text)),
  );
  app.post("/login", async (request) => greeting(request.body));
  app.get("/stream", async () => Readable.from(ticks()));
  app.get("/:name", async ({ headers }, reply) => {
    reply.code(Number(headers["x-status"] ?? 200)).headers(headersFor(headers["weir-degraded"]));
    return ROWS;
  });
  app.listen({ port: 0, host: "127.0.0.1" });
  return app.server;
}

function hono() {
  const app = new (load("hono").Hono)();
  app.post("/login", async (c) => {
    const isJSON = c.req.header("content-type").includes("json");
    return c.text(greeting(await (isJSON ? c.req.json() : c.req.parseBody())));
  });
  app.get("/stream", (c) => c.body(ReadableStream.from(ticks())));
  app.get("/:name", (c) =>
    c.body(ROWS, Number(c.req.header("x-status") ?? 200), headersFor(c.req.header("weir-degraded"))),
  );
  const fetch = load("weir-client/fetch").weir(options)(app.fetch);
  return load("@hono/node-server").serve({ fetch, port: 0, hostname: "127.0.0.1" });
}

const apps = { express: () => express(false), "express-parsed": () => express(true), fastify, hono };
const server = apps[process.argv[2]]();
server.on("listening", () => console.log(`port ${server.address().port}`));
