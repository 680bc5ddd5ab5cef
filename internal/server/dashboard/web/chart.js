// The stacked charts of decisions a second.

import { $, element, number, setText, shape } from "./page.js";

// In the order of the server's counts.
export const outcomes = ["admitted", "delayed", "degraded", "shadow", "refused"];

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

// drawStack draws series against the right edge of a chart that is seconds wide, and returns the top of its scale.
export function drawStack(svg, series, seconds) {
  const top = roundUp(Math.max(2, ...series.map(sum)));
  const left = seconds - series.length;
  const below = series.map(() => top);
  svg.setAttribute("viewBox", `0 0 ${seconds} ${top}`);
  svg.replaceChildren(...outcomes.map((outcome, i) => {
    const bars = series.map((counts, x) => (counts[i] ? `M${left + x} ${(below[x] -= counts[i])}h1v${counts[i]}h-1z` : ""));
    return shape("path", { class: outcome, d: bars.join("") });
  }));
  return top;
}

function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= n);
}

const rateSeconds = 5;
const chart = $("#chart");
let span = 60; // seconds across the chart: one minute until the server has more to show
let shown = [];
let cursor = null; // seconds ago

export function showTraffic(series) {
  shown = series;
  span = series.length > 60 ? 300 : 60;
  const ticks = span === 60 ? ["60 s ago", "45 s", "30 s", "15 s"] : ["5 min ago", "4 min", "3 min", "2 min", "1 min"];
  $("#times").replaceChildren(...[...ticks, "now"].map((text) => element("span", "", text)));
  const top = drawStack($("svg", chart), series, span);
  $("#scale").replaceChildren(...[top, top / 2, 0].map((n) => element("span", "", n ? `${number(n)}/s` : "0")));

  const latest = series.slice(-rateSeconds);
  $("#totals").replaceChildren(...outcomes.map((outcome, i) => {
    const total = (seconds) => sum(seconds.map((counts) => counts[i]));
    const rate = element("small", "", `${number(total(latest) / (latest.length || 1))}/s now`);
    return element("div", outcome, element("dt", "swatch", outcome), element("dd", "", element("b", "", number(total(series))), rate));
  }));
  read(cursor);
}

function read(ago) {
  cursor = ago === null ? null : Math.min(Math.max(ago, 0), span - 1);
  $("#cursor").hidden = cursor === null;
  if (cursor === null) return setText($("#reading"), "Point at the chart, or use the arrow keys on it, to read one second.");
  $("#cursor").style.right = `${(100 * (cursor + 0.5)) / span}%`;
  const counts = shown.at(-1 - cursor) ?? [];
  const parts = counts.flatMap((n, i) => (n ? [`${number(n)} ${outcomes[i]}`] : []));
  setText($("#reading"), `${cursor + 1} s ago: ${parts.join(", ") || "no requests"}`);
}

chart.onpointermove = (event) => {
  const box = chart.getBoundingClientRect();
  read(Math.floor((span * (box.right - event.clientX)) / box.width));
};
chart.onpointerleave = () => read(null);
chart.onfocus = () => $("#reading").setAttribute("aria-live", "polite");
chart.onblur = () => {
  $("#reading").removeAttribute("aria-live");
  read(null);
};
chart.onkeydown = (event) => {
  const step = { ArrowLeft: 1, ArrowRight: -1, PageUp: 30, PageDown: -30 }[event.key];
  if (!step) return;
  event.preventDefault();
  read((cursor ?? -1) + step);
};
