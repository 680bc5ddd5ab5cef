// One caller: where it stands under each rule, its history, and what can be done to it.

import { change, onChange, under } from "./changes.js";
import { showHistory } from "./history.js";
import { $, amount, call, fill, latestCall, moment, setText, showRows } from "./page.js";

const ask = latestCall();
let caller = null; // as the admin API names one

function open(named, label) {
  caller = named;
  $("#answer").hidden = $("#close").hidden = !named;
  for (const part of ["#usage", "#usage-note"]) $(part).replaceChildren();
  $("#caller").scrollIntoView({ block: "nearest" });
  showHistory(named ? [named] : []);
  $("#block").reset();
  setText($("#block button"), `Block ${under(named?.rule)}`);
  onChange($("#block"), (fields) => change("v1/overrides", { ...named, ...fields, limit: "blocked" }, `Blocked ${label} ${under(named.rule)}.`));
  refreshCaller();
}

// showCallers lists callers, each of which opens when chosen. describe gives a row's texts, and its bar's share of 1.
export function showCallers(list, callers, describe) {
  showRows(list, "caller-row", callers, ({ rule, id }) => `${id} ${rule}`, (row, listed) => {
    const { rule, id, key } = listed;
    const { share, ...texts } = describe(listed, callers[0]);
    fill(row, { key, ...texts });
    $("i", row).style.width = `${Math.min(100, 100 * share)}%`;
    $("button", row).onclick = async () => {
      // A node knows an id only once it has seen the key. One that is listed in the clear can be told to it.
      const readings = key.includes(", ") ? [[key], key.split(", ")] : [[key]];
      await Promise.allSettled(readings.map((parts) => call("v1/usage", { rule, key: parts })));
      $("#who").value = "";
      $("#caller").focus();
      open({ rule, id }, key);
    };
  });
}

export async function refreshCaller() {
  const asked = caller;
  const answer = asked && await ask("v1/usage", asked);
  if (!answer || asked !== caller) return;
  const { usage = [], warning = "", message } = answer;
  const note = $("#usage-note");
  note.classList.toggle("bad", !usage.length);
  if (message) return setText(note, $("#usage li") ? `Out of date: ${message}` : message);
  setText(note, usage.length ? warning : "No rule has a key that these attributes make up.");
  const refusedFirst = usage.toSorted((a, b) => b.refused - a.refused);
  showRows($("#usage"), "usage-row", refusedFirst, ({ rule, id }) => `${id} ${rule}`, showStanding);
  if (!asked.id) showHistory(usage);
}

function figures({ limit, used, capacity, remaining, cost, refused, retry_after_ms, reset_after_ms, no_count }) {
  const units = (n) => amount(n, limit.startsWith("$"));
  return [
    capacity && !no_count && `${units(used)} of ${units(capacity)} used, ${units(remaining)} left`,
    cost > 1 && `a request costs ${units(cost)}`,
    refused && retry_after_ms && `Retry-After: ${Math.ceil(retry_after_ms / 1000)}`,
    !refused && reset_after_ms && `whole again ${moment(Date.now() + reset_after_ms)}`,
  ].filter(Boolean).join(" · ");
}

function showStanding(row, standing) {
  const { rule, id, key, limit, source, status, used, capacity, refused } = standing;
  const about = [rule || "every rule", limit, source].filter(Boolean).join(" · ");
  fill(row, { key, about, standing: status, figures: figures(standing) });
  row.className = refused ? "refused" : "admitted";
  $("i", row).style.width = `${capacity ? Math.min(100, (100 * used) / capacity) : refused * 100}%`;

  $(".reset", row).hidden = $("details", row).hidden = !rule || !id;
  $(".reset", row).onclick = () => change("v1/reset", { rule, id }, `Reset ${key} ${under(rule)}.`);
  onChange($("form", row), (fields) => change("v1/overrides", { rule, id, ...fields }, `Gave ${key} ${fields.limit} ${under(rule)}.`));
}

$("#lookup").onsubmit = (event) => {
  event.preventDefault();
  open({ caller: $("#who").value }, "this caller"); // what was typed may be a secret
};
$("#close").onclick = () => {
  open(null);
  $("#lookup").reset();
  $("#who").focus();
};
document.addEventListener("changed", refreshCaller);
