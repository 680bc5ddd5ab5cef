// The live page: asks the server once a second, and shows traffic, rules, refused callers and health.

import { refreshCaller, showCallers } from "./caller.js";
import { drawStack, outcomes, showTraffic, sum } from "./chart.js";
import { refreshFleet } from "./fleet.js";
import { refreshHistory } from "./history.js";
import { refreshBlocks, refreshOverrides } from "./listings.js";
import { $, chosenRule, counted, fill, latestCall, moment, number, setText, showRows } from "./page.js";

const ask = latestCall();
const mostRows = 200;
let rows = 8;
let paused = false;

// A browser keeps a call waiting while it asks for a new login. A call without credentials gets the 401 at once.
async function wantsLogin() {
  const response = await fetch(new URL("live", location.href), { credentials: "omit", signal: AbortSignal.timeout(1000) })
    .catch(() => null);
  return response?.status === 401;
}

async function trouble(error) {
  const { name, status, message } = error;
  if (status === 401 || (name === "TimeoutError" && await wantsLogin())) return "Weir no longer accepts this page's token. Reload the page, and give the new one.";
  return status ? `Weir answers with an error: ${message}.` : `Weir is not answering (${message}); still trying.`;
}

async function refresh() {
  const query = new URLSearchParams({ rule: chosenRule(), search: $("#search").value, rows: String(rows) });
  const live = await ask(`live?${query}`);
  if (!live) return;
  document.body.classList.toggle("stale", live instanceof Error);
  if (live instanceof Error) return setText($("#alerts"), `${await trouble(live)} These figures are old.`);

  setText($("#charted"), live.rule ? `Rule ${live.rule}` : "All requests");
  $("#all").hidden = !live.rule;
  showTraffic(live.series);
  showRules(live);
  showCallers($("#refused"), live.callers, byRefusals);
  $("#who").placeholder = live.example;
  showHealth(live.health);
}

function showRules({ rules, rule: charted, matching }) {
  showRows($("#rules"), "rule-row", rules, (rule) => rule.name, (row, rule) => {
    const refused = rule.counts[outcomes.indexOf("refused")];
    const passed = sum(rule.counts) - refused;
    const about = `${rule.limit}${rule.key.length ? ` by ${rule.key.join(", ")}` : ""}${rule.action === "reject" ? "" : ` · ${rule.action}`}`;
    fill(row, { name: rule.name, about, passed: number(passed), count: number(refused) });
    $(".count", row).classList.toggle("none", !refused);
    drawStack($("svg", row), rule.series, 60);
    const button = $("button", row);
    button.ariaPressed = rule.name === charted;
    button.ariaLabel = `${rule.name}, ${about}: ${passed} passed, ${refused} refused`;
    button.onclick = () => chartRule(rule.name === charted ? "" : rule.name);
  });
  const more = $("#more");
  more.hidden = rules.length === matching;
  more.disabled = rows >= mostRows;
  setText(more, `${number(rules.length)} of ${number(matching)}: ${more.disabled ? "search for the rest" : "show more"}`);
}

function chartRule(rule) {
  location.hash = new URLSearchParams({ rule }).toString();
  $("#traffic").scrollIntoView({ block: "nearest" });
}

const byRefusals = ({ rule, limit, refusals }, first) => ({ about: `${rule} · ${limit}`, count: number(refusals), share: refusals / first.refusals });

function sharedStore({ store, store_error, degraded, round_trip_ms }) {
  const name = { redis: "Redis", postgres: "PostgreSQL" }[store];
  if (store_error) return `${name} down`;
  return `${name} ${degraded ? "degraded" : "up"}${round_trip_ms ? `, round trip ${round_trip_ms} ms` : ""}`;
}

function showHealth(health) {
  const troubles = Object.entries({ evicted: health.evictions, "decided without it": health.fallbacks, failed: health.failed, shed: health.shed });
  const store = health.store === "memory" ? `Memory store, ${counted(health.keys, "key")}` : sharedStore(health);
  setText($("#store"), [store, ...troubles.filter(([, n]) => n).map(([what, n]) => `${number(n)} ${what}`)].join(", "));
  $("#store").classList.toggle("bad", !!health.degraded);

  setText($("#policy"), counted(health.rules, "rule") + (health.loaded ? `, loaded ${moment(health.loaded)}` : ""));
  $("#policy").classList.toggle("bad", !!health.reload_error);

  setText($("#alerts"), [
    health.degraded && `Rules are following their on_store_error: ${health.degraded}.`,
    health.store_error && `The cause: ${health.store_error}`,
    health.reload_error && `The last reload failed, so the previous policy is still in force: ${health.reload_error}`,
  ].filter(Boolean).join("\n"));
}

$("#search").oninput = onhashchange = refresh;
$("#all").onclick = () => {
  chartRule("");
  $("#traffic .chart").focus();
};
$("#more").onclick = () => {
  rows = Math.min(rows * 5, mostRows);
  refresh();
};
$("#pause").onclick = () => {
  paused = !paused;
  setText($("#pause"), paused ? "Resume" : "Pause");
};

// Each part repeats by itself, so that a slow store does not stop the charts.
// It rests for longer by ten times what it took, up to most, so that an open page is no burden on a large store.
async function repeat(task, least, most = least) {
  const began = performance.now();
  try {
    if (!paused && !document.hidden) await task();
  } finally {
    setTimeout(repeat, Math.min(least + 10 * (performance.now() - began), most), task, least, most);
  }
}
repeat(refresh, 1000);
repeat(refreshCaller, 2000);
for (const task of [refreshBlocks, refreshOverrides, refreshFleet, refreshHistory]) repeat(task, 3000, 60_000);
