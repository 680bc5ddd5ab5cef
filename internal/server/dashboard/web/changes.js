// Making a change through the admin API, saying how it went, and undoing it.

import { $, call, setText } from "./page.js";

// change posts body to path, and fires "changed" at the document. done says what that has done.
export async function change(path, body, done) {
  try {
    const answer = await call(path, body);
    const gone = path.endsWith("/remove") && !answer.removed?.length;
    report([gone ? "That was removed already." : done, answer.warning].filter(Boolean).join(" "));
    $("#undo").hidden = !answer.change || path === "v1/undo";
    $("#undo").onclick = () => change("v1/undo", { change: answer.change }, `Undone: ${done}`);
  } catch (error) {
    setText($("#failure"), error.message);
  }
  document.dispatchEvent(new Event("changed"));
}

function report(done) {
  setText($("#failure"), "");
  setText($("#done"), done);
  $("#undo").hidden = true;
}

const lifetimes = { "15 minutes": "15min", "1 hour": "1h", "1 day": "24h", "1 week": "7d", "no end": "" };

// onChange offers the lifetimes in a form, and gives its fields to submit.
export function onChange(form, submit) {
  const choice = $("select", form);
  if (!choice.length) choice.append(...Object.entries(lifetimes).map(([text, span]) => new Option(text, span, span === "1h", span === "1h")));
  form.onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(form)));
  };
}

export const under = (rule) => `under ${rule || "every rule"}`;

$("#dismiss").onclick = () => report("");

// The second click of a double click is dropped: by then another caller's button may be under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("button:not(.pager *)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
