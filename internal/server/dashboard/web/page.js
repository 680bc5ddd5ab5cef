// What both pages share. Text reaches a page only through textContent.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// setText leaves equal text alone, so that a selection stays and a screen reader does not repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// fill sets the text of row's descendants, by class.
export function fill(row, texts) {
  for (const [name, text] of Object.entries(texts)) setText($(`.${name}`, row), text);
}

export const fromTemplate = (id) => $(`#${id}`).content.firstElementChild.cloneNode(true);

// showRows makes list show items, keeping the row of each identity, and with it the focus and
// what was typed. Under the pointer rows keep their order, so that a click lands where it was aimed.
export function showRows(list, template, items, identify, update) {
  const old = new Map([...list.children].map((row) => [row.identity, row]));
  const focused = document.activeElement;
  let rows = items.map((item) => {
    const row = old.get(identify(item)) ?? fromTemplate(template);
    Object.assign(row, { item, identity: identify(item) });
    update(row, item);
    return row;
  });
  if (list.matches(":hover") && matchMedia("(hover: hover)").matches) {
    rows = [...new Set([...old.values(), ...rows])].filter((row) => rows.includes(row));
  }
  if (rows.length !== old.size || rows.some((row, i) => row !== list.children[i])) {
    list.replaceChildren(...rows);
    if (focused instanceof HTMLElement && list.contains(focused)) focused.focus({ preventScroll: true });
  }
}

// call fetches JSON, by POST if there is a body. Its error has the server's reason and status.
export async function call(path, body) {
  // Unlike the document's own URL, location.href has no user and password, which fetch rejects.
  const response = await fetch(new URL(path, location.href), {
    signal: AbortSignal.timeout(10_000),
    ...(body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }),
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw Object.assign(new Error(answer.detail ?? `status ${response.status}`), { status: response.status });
  return answer;
}

// latestCall returns a call that gives its error rather than throws it, and gives nothing if a later one was begun.
export function latestCall() {
  let begun = 0;
  return async (path, body) => {
    const turn = ++begun;
    const answer = await call(path, body).catch((error) => error);
    return turn === begun ? answer : undefined;
  };
}

// chosenRule is the rule that the page's address names, or "".
export const chosenRule = () => new URLSearchParams(location.hash.slice(1)).get("rule") ?? "";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (n) => (n < 100_000 ? n.toLocaleString("en", { maximumFractionDigits: 1 }) : compact.format(n));

const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 6 });

// amount gives units of a limit. Those of money are millionths of a dollar.
export const amount = (units, money) => (money ? dollars.format(units / 1e6) : number(units));

export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

// moment gives a time of day, with its date unless that is today.
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", dateStyle: today ? undefined : "medium" });
}
