// The lists of blocks and overrides, which can be searched and paged.

import { change, under } from "./changes.js";
import { $, fill, fromTemplate, latestCall, moment, number, setText, showRows } from "./page.js";

const pageSize = 10;

// listing runs the card of the given name, and returns what refreshes it.
function listing(name, noun) {
  const card = $(`#${name}`);
  const pager = card.appendChild(fromTemplate("pager"));
  const ask = latestCall();
  let offset = 0;

  async function refresh() {
    const query = new URLSearchParams({ search: $("input", card).value, offset: `${offset}`, count: `${pageSize}` });
    if (name === "overrides") query.set("blocks", "false"); // they have their own list
    const answer = await ask(`v1/${name}?${query}`);
    if (!answer) return;
    if (answer instanceof Error) return setText($(".note", pager), `Could not be read: ${answer.message}`);
    const { [name]: entries = [], total = 0, warning } = answer;
    if (offset && offset >= total) return turnTo(offset - pageSize);
    showRows($("ul", card), "entry-row", entries, ({ rule, id, kind }) => `${id} ${kind} ${rule}`, (row, entry) => showEntry(row, entry, noun));
    const paged = total > pageSize;
    setText($(".note", pager), warning ?? (paged ? `${number(offset + 1)} to ${number(offset + entries.length)} of ${number(total)}` : ""));
    Object.assign($(".newer", pager), { hidden: !paged, disabled: offset === 0 });
    Object.assign($(".older", pager), { hidden: !paged, disabled: offset + pageSize >= total });
  }

  function turnTo(first) {
    offset = Math.max(first, 0);
    return refresh();
  }

  $("input", card).oninput = () => turnTo(0);
  $(".newer", pager).onclick = () => turnTo(offset - pageSize);
  $(".older", pager).onclick = () => turnTo(offset + pageSize);
  document.addEventListener("changed", refresh);
  return refresh;
}

function showEntry(row, { rule, id, key, kind, limit, expires, note }, noun) {
  const cause = limit ?? (kind === "block_for" ? "went over the limit" : "by an operator");
  const about = [rule || "every rule", cause, expires ? `until ${moment(expires)}` : "no end", note];
  fill(row, { key, about: about.filter(Boolean).join(" · ") });
  const what = `the ${noun} of ${key} ${under(rule)}`;
  const button = $("button", row);
  button.ariaLabel = `Remove ${what}`;
  button.onclick = () => change(kind === "block_for" ? "v1/reset" : "v1/overrides/remove", { rule, id }, `Removed ${what}.`);
}

export const refreshBlocks = listing("blocks", "block");
export const refreshOverrides = listing("overrides", "override");
