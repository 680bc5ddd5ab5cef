// The stacked charts of requests.

import { $, element, fromTemplate, number, setText, shape } from "./page.js";

// In the order of the server's counts.
export const outcomes = ["admitted", "delayed", "degraded", "shadow", "refused", "unavailable", "invalid"];

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

// drawStack draws series against the right edge of a chart that is width bars wide, and returns the top of its scale.
export function drawStack(svg, series, width) {
  const top = roundUp(Math.max(2, ...series.map(sum)));
  const left = width - series.length;
  const below = series.map(() => top);
  svg.setAttribute("viewBox", `0 0 ${width} ${top}`);
  svg.replaceChildren(...outcomes.map((outcome, i) => {
    const bars = series.map((counts, x) => (counts[i] ? `M${left + x} ${(below[x] -= counts[i])}h1v${counts[i]}h-1z` : ""));
    return shape("path", { class: outcome, d: bars.join("") });
  }));
  return top;
}

function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= n && (step * unit) % 2 === 0);
}

// showPlot draws a chart with axes at the end of parent. read(n) puts into words the nth bar from the right.
export function showPlot(parent, { series, bars, per, ticks, read }) {
  const plot = $(".plot", parent) ?? parent.appendChild(newPlot());
  const top = drawStack($("svg", plot), series, bars);
  $(".axis", plot).replaceChildren(...ticks.map((text) => element("span", "", text)));
  $(".scale", plot).replaceChildren(...[top, top / 2, 0].map((n) => element("span", "", n ? `${number(n)}/${per}` : "0")));
  Object.assign(plot, { bars, read });
  point(plot, plot.cursor);
}

// point reads out the nth bar from the right, or none if n is undefined.
function point(plot, n) {
  const cursor = (plot.cursor = n && Math.min(Math.max(n, 0), plot.bars - 1));
  const none = cursor === undefined;
  $(".cursor", plot).hidden = none;
  if (!none) $(".cursor", plot).style.right = `${(100 * (cursor + 0.5)) / plot.bars}%`;
  setText($(".reading", plot), none ? "Point at a bar, or use the arrow keys, to read it." : plot.read(cursor));
}

function newPlot() {
  const plot = fromTemplate("plot");
  const chart = $(".chart", plot);
  chart.onpointermove = chart.onpointerdown = (event) => {
    const box = chart.getBoundingClientRect();
    point(plot, Math.floor((plot.bars * (box.right - event.clientX)) / box.width));
  };
  chart.onmouseleave = () => point(plot);
  chart.onfocus = () => $(".reading", plot).setAttribute("aria-live", "polite");
  chart.onblur = () => {
    $(".reading", plot).removeAttribute("aria-live");
    point(plot);
  };
  chart.onkeydown = (event) => {
    const step = { ArrowLeft: 1, ArrowRight: -1, PageUp: 30, PageDown: -30 }[event.key];
    if (!step) return;
    event.preventDefault();
    point(plot, (plot.cursor ?? -1) + step);
  };
  return plot;
}

const rateSeconds = 5;

// showTraffic shows this node's requests in each second: over one minute, until the server has more to show.
export function showTraffic(series) {
  const brief = series.length <= 60;
  showPlot($("#traffic"), {
    series,
    bars: brief ? 60 : 300,
    per: "s",
    ticks: brief ? ["60 s ago", "45 s", "30 s", "15 s", "now"] : ["5 min ago", "4 min", "3 min", "2 min", "1 min", "now"],
    read: (ago) => {
      const parts = (series.at(-1 - ago) ?? []).flatMap((n, i) => (n ? [`${number(n)} ${outcomes[i]}`] : []));
      return `${ago + 1} s ago: ${parts.join(", ") || "no requests"}`;
    },
  });

  const latest = series.slice(-rateSeconds);
  $("#totals").replaceChildren(...outcomes.map((outcome, i) => {
    const total = (seconds) => sum(seconds.map((counts) => counts[i]));
    const rate = element("small", "", `${number(total(latest) / (latest.length || 1))}/s now`);
    const figures = element("dd", "", element("b", "", number(total(series))), rate);
    return element("div", total(series) ? outcome : `${outcome} none`, element("dt", "swatch", outcome), figures);
  }));
}
