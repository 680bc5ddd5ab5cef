// The tests of Client, which TestNodeClient runs against its policy.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const net = require("node:net");
const { pipeline } = require("node:stream");
const { test } = require("node:test");

const { Client, UnavailableError } = require("../../../clients/node/dist/index.js");

const options = { url: process.env.WEIR_URL, token: process.env.WEIR_TOKEN, timeoutMs: 30_000, onError: assert.ifError };
const client = new Client(options);

const count = (user, how) => client.check({ op: "count", user }, how);
const times = (n, call) => Promise.all(Array.from({ length: n }, call));

let calls = [];
let mostAtOnce = 0;
const { write } = net.Socket.prototype;
net.Socket.prototype.write = function (data, ...rest) {
  if (typeof data === "string" && data.startsWith("POST ")) {
    calls.push(this);
    mostAtOnce = Math.max(mostAtOnce, new Set(calls.filter((socket) => !socket.destroyed)).size);
  }
  return write.call(this, data, ...rest);
};

/** Starts a server that never answers. */
async function silentServer(t) {
  const server = net.createServer((socket) => socket.resume().unref()).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, server };
}

test("check charges, unless it peeks", async () => {
  await count("a", { peek: true });
  assert.equal((await count("a")).limits[0].remaining, 99);
});

test("checks of one moment share batches, and each gets its own answer", async () => {
  calls = [];
  const answers = await times(250, (_, i) => (i % 2 ? client.check({ op: "never" }) : count("b")));
  assert.equal(calls.length, 2);
  assert.equal(answers.filter((answer) => answer.allowed).length, 100);
  answers.forEach((answer, i) => assert.equal(answer.never, i % 2 ? "blocked" : undefined));
});

test("a bad check fails alone", async () => {
  const users = ["c", undefined, ["list"], "\ud800", "x".repeat(70_000), "€".repeat(60_000), 1n, "c"];
  const results = await Promise.allSettled(users.map((user) => count(user)));
  const outcomes = results.map(({ value, reason }) => value?.allowed ?? reason.status ?? reason.name);
  assert.deepEqual(outcomes, [true, 400, 400, 400, 413, 413, "TypeError", true]);
  assert.equal((await count("c")).limits[0].remaining, 97);
});

test("wait takes its turn", async () => {
  const start = performance.now();
  const answers = await times(3, () => client.wait({ op: "pace" }));
  assert.ok(answers.every((answer) => answer.allowed));
  assert.ok(performance.now() - start >= 190);
  assert.equal((await client.wait({ op: "never" })).never, "blocked");
});

test("hold keeps a slot until it is settled", async () => {
  const first = await client.hold({ op: "slot" });
  assert.equal(first.allowed, true);
  assert.equal((await client.hold({ op: "slot" }, { maxWaitMs: 20 })).allowed, false);
  await assert.rejects(client.wait({ op: "slot" }, { signal: AbortSignal.timeout(20) }), /abort/i);
  const second = client.wait({ op: "slot" });
  await first.settle();
  assert.equal((await second).allowed, true);
});

test("hold settles an estimate once", async () => {
  const hold = await client.hold({ op: "rows" });
  await hold.settle({ rows: 30 });
  await hold.settle({ rows: 50 });
  assert.equal((await client.check({ op: "rows" })).limits[0].remaining, 60);
});

test("a settlement that cannot be sent is reported, and frees its slot", async () => {
  for (const rows of [["list"], 1n]) {
    const errors = [];
    const hold = await new Client({ ...options, onError: (error) => errors.push(error) }).hold({ op: "slot" });
    await hold.settle({ rows });
    assert.equal(errors.length, 1);
    assert.equal((await client.check({ op: "slot" }, { peek: true })).allowed, true);
  }
});

test("whenUnavailable decides after a timeout or a failed connection", async (t) => {
  const [silent, closed] = await times(2, () => silentServer(t));
  closed.server.close();
  for (const { url } of [silent, closed]) {
    for (const whenUnavailable of ["allow", "refuse"]) {
      const errors = [];
      const answer = await new Client({ url, whenUnavailable, timeoutMs: 30, onError: (e) => errors.push(e) }).check({});
      assert.deepEqual([answer.allowed, answer.unjudged], [whenUnavailable === "allow", true]);
      assert.ok(errors[0] instanceof UnavailableError);
    }
  }
});

test("a flood of checks with no answer takes few sockets", async (t) => {
  const { url } = await silentServer(t);
  const flooded = new Client({ url, timeoutMs: 200, onError() {} });
  t.after(() => flooded.close());
  calls = [];
  mostAtOnce = 0;
  const answers = await times(20_000, () => flooded.check({}));
  assert.ok(answers.every((answer) => answer.unjudged));
  assert.ok(mostAtOnce <= 20, `${mostAtOnce} sockets at once for 200 batches`);
});

test("connections that never answer make room once Weir is back", async (t) => {
  const { url, server } = await silentServer(t);
  const patient = new Client({ ...options, url, timeoutMs: 100, onError() {} });
  t.after(() => patient.close());
  await times(2000, () => patient.check({}));
  const weir = new URL(options.url);
  server.on("connection", (socket) => pipeline(socket, net.connect(weir.port, weir.hostname), socket, () => {}));
  for (let tries = 0; (await patient.check({})).unjudged; tries++) {
    assert.ok(tries < 50);
  }
});

test("a wrong token is an error", async () => {
  await assert.rejects(new Client({ ...options, token: "wrong" }).check({}), { name: "WeirError", status: 401 });
});
