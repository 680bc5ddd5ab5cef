// Usage: node load.js weir|peer URL RULES CALLERS SECONDS
// Prints the decisions a second, and this process's CPU time for one in microseconds.
import { Redis } from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";

import { Client } from "../../clients/node/dist/index.js";

const [who, url, rules, callers, seconds] = process.argv.slice(2);
const keys = Array.from({ length: 10_000 }, (_, i) => `user-${i}`);

function weir() {
  const client = new Client({ url, whenUnavailable: "refuse" });
  return async (user) => {
    if (!(await client.check({ user })).allowed) throw new Error("refused");
  };
}

function peer() {
  const storeClient = new Redis(url, { enableAutoPipelining: true });
  const limiters = Array.from(
    { length: Number(rules) },
    (_, i) => new RateLimiterRedis({ storeClient, keyPrefix: `r${i}`, points: 1e9, duration: 3600 }),
  );
  return limiters.length === 1 ? (key) => limiters[0].consume(key) : (key) => Promise.all(limiters.map((l) => l.consume(key)));
}

const decide = who === "weir" ? weir() : peer();

async function run(ms) {
  const [start, cpu] = [performance.now(), process.cpuUsage()];
  let made = 0;
  let running = true;
  setTimeout(() => (running = false), ms);
  const caller = async () => {
    while (running) await decide(keys[(made++ * 7919) % keys.length]);
  };
  await Promise.all(Array.from({ length: Number(callers) }, caller));
  const { user, system } = process.cpuUsage(cpu);
  return `${(made * 1000) / (performance.now() - start)} ${(user + system) / made}`;
}

await run(500); // warms up the compiler
console.log(await run(seconds * 1000));
process.exit();
