// The algorithms page. It makes up the traffic and draws; every decision is the server's.

import { $, element, fill, latestCall, setText, shape, showRows } from "./page.js";

// In milliseconds, as the server has them.
const period = 10_000;
const span = 4 * period;
const frame = 100;
const column = 500; // requests this close together are stacked
const height = 100;

const spaced = (n, from, to) => Array.from({ length: n }, (_, i) => Math.floor(from + ((to - from) * i) / n));

const patterns = {
  "Bursts around a boundary": (n) => [...spaced(n, 9000, 10_000), ...spaced(n, 10_000, 11_000), ...spaced(n, 26_000, 38_000)],
  "One large burst": (n) => spaced(2 * n, 3000, 4500),
  "Steady, at twice the limit": (n) => spaced(6 * n, 0, 30_000),
  "Waves": (n) => [2000, 9000, 16_000, 23_000, 30_000].flatMap((at) => spaced(n, at, at + 2500)),
  "None: add your own": () => [],
};

const windowStart = (now) => now - (now % period);
const previousWeight = (now) => 1 - (now % period) / period;

function weighing(run, now) {
  const start = windowStart(now);
  const passed = (from, to) => run.passed.filter((at) => at >= Math.max(from, 0) && at < to).length;
  return `${passed(start - period, start)} in the previous window × ${Math.round(100 * previousWeight(now))}% + ` +
    `${passed(start, now + 1)} in this one = ${run.used[now / frame]}, rounded up.`;
}

// level is what the gauge shows for the engine's count of used units. window is where the counted span starts,
// and previous where the one before it does. working explains the figures.
const algorithms = {
  "token-bucket": {
    title: "Token bucket", unit: "left", tone: "admitted", level: (used, capacity) => capacity - used,
    about: "A request takes a token, and tokens drip back. A burst passes at once, until the bucket is empty.",
    working: ({ capacity: n }) => `A full bucket holds ${n}, and ${n - 1} more drip in before 10 s are over, so up to ${2 * n - 1} can pass.`,
  },
  "leaky-bucket": {
    title: "Leaky bucket", unit: "waiting", tone: "delayed", level: (used) => Math.max(used - 1, 0),
    about: "The same rate, but a burst waits in line and leaves evenly spaced. The service never sees a spike.",
  },
  "fixed-window": {
    title: "Fixed window", window: windowStart,
    about: "The count starts again at each boundary, so twice the limit can pass around one.",
  },
  "sliding-window": {
    title: "Sliding window", window: windowStart, previous: (now) => windowStart(now) - period, working: weighing,
    about: "Also counts the previous window, less as it recedes. No double burst at a boundary, but an estimate.",
  },
  "sliding-log": {
    title: "Sliding log", unit: "in the log", window: (now) => now - period,
    about: "Remembers each request for one period. Never more than the limit in any 10 s.",
  },
};

const algorithmOf = (run) => ({ unit: "counted", tone: "degraded", level: (used) => used, ...algorithms[run.algorithm] });

const ask = latestCall();
let added = [];

async function simulate() {
  const count = $("#count").valueAsNumber;
  setText($("#limit"), `${count} in 10 s`);
  const times = [...patterns[$("#pattern").value](count), ...added];
  const answer = await ask(`simulation?${new URLSearchParams([["count", count], ...times.map((at) => ["at", at])])}`);
  if (!answer) return;
  setText($("#alerts"), answer.message ?? "");
  if (!answer.runs) return;

  const stacks = answer.runs.map((run) => stack(run, answer.arrivals));
  const tallest = Math.max(6, ...stacks.flat().map((block) => block.row + 1));
  showRows($("#runs"), "run", answer.runs, (run) => run.algorithm, (row, run) => {
    const blocks = stacks[answer.runs.indexOf(run)];
    describe(row, run, blocks, count);
    draw(row, run, blocks, (height - 8) / tallest);
  });
  showMoment();
}

// stack places each request where it passed or was refused, on top of those near it.
// One that is still in line when the timeline ends is neither drawn nor counted as passed.
function stack(run, arrivals) {
  const heights = {};
  return arrivals.flatMap((arrived, i) => {
    const passed = run.passed[i];
    if (passed >= span) return [];
    const outcome = passed < 0 ? "refused" : passed > arrived ? "delayed" : "admitted";
    const x = Math.floor(Math.max(passed, arrived) / column) * column;
    heights[x] = (heights[x] ?? -1) + 1;
    return { outcome, x, row: heights[x] };
  });
}

function describe(row, run, blocks, count) {
  const { title, about, tone } = algorithmOf(run);
  const [admitted, delayed, refused] = ["admitted", "delayed", "refused"].map((o) => blocks.filter((block) => block.outcome === o).length);
  const waiting = run.passed.length - blocks.length;
  fill(row, {
    title, about, limit: run.limit, most: `busiest 10 s: ${run.peak} passed`,
    tally: `${admitted + delayed} passed${delayed ? ` (${delayed} after a wait)` : ""}, ${refused} refused${waiting ? `, ${waiting} still waiting at 40 s` : ""}`,
  });
  $(".most", row).classList.toggle("over", run.peak > count);
  $(".tank", row).replaceChildren(...Array.from({ length: count }, () => element("i", tone)));
}

function draw(row, run, blocks, blockHeight) {
  const { level, window, previous } = algorithmOf(run);
  const cells = $(".tank", row).children.length;
  const steps = run.used.map((used, i) => `H${i * frame}V${height - ((height - 8) * level(used, run.capacity)) / cells}`);
  const upright = (name, x) => shape("line", { class: name, x1: x, x2: x, y1: 0, y2: height });
  const svg = $("svg", row);
  svg.setAttribute("viewBox", `0 0 ${span} ${height}`);
  svg.replaceChildren(
    shape("path", { class: "level", d: `M0 ${height}${steps.join("")}V${height}z` }),
    ...(previous ? [shape("rect", { class: "previous", y: 6, width: period, height })] : []),
    ...(window ? [shape("rect", { class: "window", y: 6, width: period, height })] : []),
    ...[1, 2, 3].map((n) => upright("boundary", n * period)),
    shape("path", { class: "peak", d: run.peak ? `M${run.peak_from} 0h${period}v3h-${period}z` : "" }),
    ...blocks.map(({ outcome, x, row }) =>
      shape("path", { class: outcome, d: `M${x + 40} ${height - row * blockHeight}h${column - 80}v-${blockHeight * 0.85}h-${column - 80}z` })),
    upright("now", 0),
  );
  svg.onpointerdown = svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    if (event.buttons) seek((span * (event.clientX - box.left)) / box.width);
  };
}

function showMoment() {
  const now = $("#time").valueAsNumber;
  setText($("#clock"), ($("#time").ariaValueText = `${(now / 1000).toFixed(1)} s`));
  for (const row of $("#runs").children) {
    const run = row.item;
    const { level, unit, window, previous, working } = algorithmOf(run);
    const full = level(run.used[now / frame], run.capacity);
    fill(row, { state: `${full} ${unit}`, working: working?.(run, now) ?? "" });
    [...$(".tank", row).children].forEach((cell, i) => cell.classList.toggle("full", i < full));
    $(".now", row).setAttribute("transform", `translate(${now})`);
    $(".window", row)?.setAttribute("x", window(now));
    $(".previous", row)?.setAttribute("x", previous(now));
    $(".previous", row)?.setAttribute("fill-opacity", 0.3 * previousWeight(now));
  }
}

function seek(time) {
  $("#time").value = time;
  showMoment();
}

let player = null;

function togglePlay() {
  clearInterval(player);
  player = player ? null : setInterval(() => seek(($("#time").valueAsNumber + frame) % span), frame / 2);
  setText($("#play"), player ? "Pause" : "Play");
}

$("#pattern").append(...Object.keys(patterns).map((name) => new Option(name)));
$("#pattern").onchange = () => {
  added = [];
  simulate();
};
$("#count").oninput = simulate;
$("#time").oninput = showMoment;
$("#play").onclick = togglePlay;
$("#add").onclick = () => {
  added.push($("#time").valueAsNumber);
  simulate();
};
simulate();
