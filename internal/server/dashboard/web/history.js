// One caller's history as a chart for each rule.

import { outcomes, showPlot, sum } from "./chart.js";
import { $, amount, call, fill, number, setText, showRows } from "./page.js";

const hour = 3_600_000;

// The server's days are those of UTC.
const spans = {
  hour: { step: hour, bars: 48, since: "47h", format: { weekday: "short", hour: "numeric", minute: "2-digit" } },
  day: { step: 24 * hour, bars: 30, since: "29d", format: { month: "short", day: "numeric", timeZone: "UTC" } },
};

let counts = []; // each a rule and the caller's id under it
let asked = 0;

export function showHistory(callers) {
  const named = callers.filter(({ rule, id }) => rule && id).map(({ rule, id }) => ({ rule, id }));
  if (JSON.stringify(named) === JSON.stringify(counts)) return;
  counts = named;
  $("#past").hidden = true;
  refreshHistory();
}

export async function refreshHistory() {
  const turn = ++asked;
  const by = $("#by").value;
  const answers = await Promise.all(counts.map((count) => call("v1/history/caller", { ...count, by, since: spans[by].since }).catch((error) => error)));
  if (turn !== asked) return;
  const charts = answers.flatMap(({ series = [] }) => series).filter(({ points }) => points.length);
  showRows($("#history"), "history-row", charts, ({ rule, id }) => `${id} ${rule}`, showSeries);
  const notes = answers.map(({ message, warning, series }, i) => message ?? warning ?? (series[0]?.points.length ? "" : `Nothing in this span under ${counts[i].rule}.`));
  setText($("#history-note"), [...new Set(notes)].filter(Boolean).join("\n"));
  $("#past").hidden = !counts.length;
}

// inWords sums some points.
function inWords(points, unit) {
  const [admitted, shadowed, refused, cost] = ["admitted", "shadowed", "refused", "cost"].map((name) => sum(points.map((point) => point[name])));
  return [
    `${number(admitted)} admitted${shadowed ? ` (${number(shadowed)} over the limit)` : ""}`,
    `${number(refused)} refused`,
    ...(cost === admitted ? [] : [`cost ${amount(cost, unit === "usd")}`]),
  ].join(", ");
}

function showSeries(row, { rule, key, by, unit, points }) {
  const { step, bars, format } = spans[by];
  const latest = Math.max(Date.now(), Date.parse(points.at(-1).start)); // the server's clock may be ahead
  const since = (Math.floor(latest / step) - bars + 1) * step;
  const at = Array.from({ length: bars }, (_, bar) => points.filter(({ start }) => Date.parse(start) === since + bar * step));
  const time = (bar) => new Date(since + bar * step).toLocaleString([], format);
  fill(row, { key, about: `${rule} · ${inWords(points, unit)}` });
  showPlot(row, {
    series: at.map(([{ admitted = 0, shadowed = 0, refused = 0 } = {}]) => {
      const counts = { admitted: admitted - shadowed, shadow: shadowed, refused };
      return outcomes.map((outcome) => counts[outcome] ?? 0);
    }),
    bars,
    per: by === "hour" ? "h" : "day",
    ticks: [time(0), time(bars / 2), time(bars - 1)],
    read: (ago) => `${time(bars - 1 - ago)}: ${inWords(at.at(-1 - ago), unit)}`,
  });
}

$("#by").onchange = refreshHistory;
