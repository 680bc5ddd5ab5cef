// The whole fleet's callers, ranked from the history in the store.

import { showCallers } from "./caller.js";
import { $, amount, call, chosenRule, counted, number, setText } from "./page.js";

const top = 8;
const howToKeepHistory = "To keep a rule's history, add a line such as “history: 30d” to it in the policy.";

const byRequests = ({ rule, admitted, refused }, first) => ({
  about: `${rule} · ${number(refused)} refused`,
  count: number(admitted + refused),
  share: (admitted + refused) / (first.admitted + first.refused),
});

const byCost = ({ admitted, refused, cost, unit }, first) => ({
  about: `${number(admitted)} admitted, ${number(refused)} refused`,
  count: amount(cost, unit === "usd"),
  share: cost / first.cost,
});

const byQuota = ({ rule, used, limit, unit }) => ({
  about: `${rule} · ${amount(used, unit === "usd")} of ${amount(limit, unit === "usd")}`,
  count: `${Math.floor((100 * used) / limit)}%`,
  share: used / limit,
});

const byShadowed = ({ rule, admitted, shadowed }, first) => ({
  about: `${rule} · of ${counted(admitted, "request")}`,
  count: number(shadowed),
  share: shadowed / first.shadowed,
});

let asked = 0;

export async function refreshFleet() {
  const turn = ++asked;
  const rule = chosenRule();
  const rankings = [
    // Costs can be compared only within one rule.
    { list: "#heaviest", order: rule ? "cost" : "requests", describe: rule ? byCost : byRequests },
    { list: "#nearest", order: "quota", describe: byQuota },
    { list: "#shadowed", order: "shadowed", describe: byShadowed },
  ];
  const answers = await Promise.all(rankings.map(({ order }) => call("v1/history", { rule, order, top, since: $("#since").value })))
    .catch((error) => [error]);
  if (turn !== asked) return;
  const [{ rules = [], warning, message }] = answers;
  setText($("#fleet-title"), rule ? `The whole fleet, under ${rule}` : "The whole fleet");
  setText($("#fleet-note"), message ?? warning ?? coverage(rules, rule));
  $("#rankings").hidden = !rules.length;
  if (rules.length) rankings.forEach(({ list, describe }, i) => showCallers($(list), answers[i].callers ?? [], describe));
}

function coverage(rules, chosen) {
  if (!rules.length) return `No rule has a history, so the fleet's callers cannot be listed. ${howToKeepHistory}`;
  return chosen ? "" : `From the history of ${rules.length > 5 ? counted(rules.length, "rule") : rules.join(", ")}. ${howToKeepHistory}`;
}

$("#since").onchange = refreshFleet;
addEventListener("hashchange", refreshFleet);
