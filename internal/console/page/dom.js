// The parts that pages are made of. Text is only ever added as text nodes.

// escapeControls escapes characters that could hide or reorder the text around it.
const escapeControls = (text) => String(text).replace(/(?![\n\t])[\p{Cc}\p{Cf}\u2028\u2029]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

const toNodes = (children) => children.flat(Infinity).filter((c) => c || c === 0).map((c) => (c instanceof Node ? c : escapeControls(c)));

// el("a.button", {href}, "text") makes an element. The properties are optional.
export function el(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value === undefined) continue;
      if (name.includes("-")) node.setAttribute(name, value);
      else node[name] = value;
    }
  }
  node.append(...toNodes(children));
  return node;
}

export const fill = (node, ...children) => node.replaceChildren(...toNodes(children));

// createRenderer returns a function that draws data into node, unless that is drawn already.
export function createRenderer(node, draw) {
  let drawn;
  return (data) => {
    const next = JSON.stringify(data);
    if (next !== drawn) fill(node, draw(data));
    drawn = next;
  };
}

// createListRenderer is createRenderer for a list whose items hold controls: each keeps its focus and
// what was typed. An item that is new or has moved ignores clicks for a moment,
// since they were meant for what was there before.
export function createListRenderer(node, key, draw) {
  const drawn = new Map();
  return (items) => {
    const nextItems = new Map(items.map((item) => [key(item), item]));
    const before = new Map([...node.children].map((child) => [child, child.offsetTop]));
    for (const [k, child] of drawn) {
      if (nextItems.has(k)) continue;
      if (child.contains(document.activeElement)) document.querySelector("h1").focus({ preventScroll: true });
      child.remove();
      drawn.delete(k);
    }
    for (const [k, item] of nextItems) {
      if (!drawn.has(k)) drawn.set(k, node.appendChild(draw(item)));
    }
    for (const child of [...node.children].filter((child) => child.offsetTop !== before.get(child))) {
      child.classList.add("moving");
      clearTimeout(child.settling);
      child.settling = setTimeout(() => child.classList.remove("moving"), 600);
    }
  };
}

let toastEnd;
export function toast(text, tone = "") {
  fill(document.getElementById("toast"), el(`.toast${tone && "." + tone}`, text));
  clearTimeout(toastEnd);
  toastEnd = setTimeout(() => fill(document.getElementById("toast")), tone ? 12000 : 4000);
}

export const capitalize = (text) => text.replace(/^[a-z]+(?=[ ,]|$)/, (word) => word[0].toUpperCase() + word.slice(1));

// runExclusive runs one action of a control at a time. The control keeps its focus.
async function runExclusive(control, action, failed) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    failed(capitalize(error.message));
  }
  control.ariaBusy = "false";
  dispatchEvent(new Event("acted"));
}

export function button(label, action, look = "") {
  const node = el(`button${look}`, { type: "button", onclick: () => runExclusive(node, action, (text) => toast(text, "bad")) }, label);
  return node;
}

// form shows an error under its fields, which keep what was typed.
export function form(submit, ...children) {
  const problem = el("p.notice.bad", { role: "alert" });
  const node = el("form.stack", children, problem);
  node.onsubmit = (event) => {
    event.preventDefault();
    fill(problem);
    runExclusive(node, () => submit(new FormData(node), node), (text) => fill(problem, text));
  };
  return node;
}

export const submit = (label) => el("button.primary", label);

export const input = (name, more) => el("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: false, ...more });

export const renderField = (label, control, hint) => el("label.field", el("span", label), control, hint && el("small", hint));

export function confirmAction(question, detail, yes) {
  const dialog = el("dialog", { "aria-label": question }, el("h2", question), el(detail instanceof Node ? ".detail" : "p.muted", detail),
    el(".actions", el("button", { onclick: () => dialog.close() }, "Cancel"), el("button.primary", { onclick: () => dialog.close("yes") }, yes)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export const card = (title, ...children) => el("section.card", el("h2", title), children);

export const empty = (text) => el("p.empty", text);

export const badge = (text, tone) => el(`span.badge${tone ? "." + tone : ""}`, text);

// renderExternalLink links to the web, and to no other kind of address.
export const renderExternalLink = (href, label, look = "") =>
  /^https?:\/\//i.test(href) && el(`a${look}`, { href, target: "_blank", rel: "noopener noreferrer" }, label, el("span", { "aria-hidden": "true" }, " ↗"));

export const table = (heads, rows) =>
  el(".scroll", { tabIndex: 0 }, el("table", el("thead", el("tr", heads.map((h) => el("th", { scope: "col" }, h)))), el("tbody", rows.map((row) => el("tr", row.map((cell) => el("td", cell)))))));

const clock = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const date = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export function time(stamp) {
  const at = new Date(stamp);
  return el("time", { dateTime: stamp, title: at.toString() }, (at.toDateString() === new Date().toDateString() ? clock : date).format(at));
}

export const count = (n, one, many = one + "s") => `${n.toLocaleString()} ${n === 1 ? one : many}`;
