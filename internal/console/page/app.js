// The frame around the pages: signing in, navigation, and keeping the page fresh.
// A page is a function of its path that returns {node, refresh(status)}, and optionally
// hasUnsavedEdit() and isKept, with which Back returns to it as it was left.
import { clearSession, get, resolveNames, request, signIn, isSignedIn } from "./api.js";
import { badge, button, createRenderer, el, fill, form, input, renderField, capitalize, submit } from "./dom.js";
import { access } from "./access.js";
import { confirmDiscard } from "./editor.js";
import { activity, threads } from "./events.js";
import { outbox } from "./outbox.js";
import { getHealth, overview, countUndelivered } from "./overview.js";
import { approvals } from "./pending.js";
import { policy } from "./policy.js";
import { schedules } from "./schedules.js";
import { settings } from "./settings.js";
import { setup } from "./setup.js";
import { usage } from "./usage.js";

const pages = {
  overview: { title: "Overview", open: overview },
  approvals: { title: "Approvals", open: approvals, waiting: (s) => s.approvals + s.questions },
  outbox: { title: "Outbox", open: outbox, waiting: countUndelivered },
  activity: { title: "Activity", open: activity },
  threads: { title: "Threads", open: threads },
  schedules: { title: "Schedules", open: schedules },
  usage: { title: "Usage", open: usage },
  access: { title: "Access", open: access },
  policy: { title: "Policy", open: policy },
  settings: { title: "Settings", open: settings },
  setup: { title: "Set-up", open: setup },
};
const refreshEvery = 2000;
const root = document.getElementById("app");
const brand = () => el(".brand", el("img", { src: "/page/icon.svg", alt: "" }), "Postern");
const keptPages = new Map(); // by hash
const maxKeptPages = 8;
let frame, current, lastView;

function createThemeSwitch() {
  const apply = () => {
    const theme = localStorage.getItem("theme") ?? "auto";
    document.documentElement.dataset.theme = theme;
    fill(node, `Theme: ${theme}`);
  };
  const node = button("", () => {
    localStorage.setItem("theme", { light: "dark", dark: "auto" }[localStorage.getItem("theme")] ?? "light");
    apply();
  }, ".quiet");
  apply();
  return node;
}

function buildFrame() {
  const heading = el("h1", { tabIndex: -1 });
  const [trouble, body, state, who] = [el("p.notice.bad", { role: "alert" }), el(".page"), el(".state"), el("span.muted")];
  const links = Object.entries(pages).map(([name, page]) => {
    const waiting = el("span.count");
    return { name, page, waiting, node: el("a", { href: `#${name}` }, page.title, waiting) };
  });
  fill(root, el(".frame",
    el("button.skip", { onclick: () => heading.focus() }, "Skip to the page"),
    el("header.side", brand(), el("nav", { "aria-label": "Pages" }, links.map((link) => link.node))),
    el("main", el(".top", heading, state), trouble, body),
    el("footer", who, createThemeSwitch(), button("Sign out", () => request("DELETE", "/session").finally(clearSession), ".quiet"))));
  get("descriptor").then((d) => fill(who, `${d.caller.name} · ${d.version}`), () => {}); // refresh reports a failure
  return { heading, trouble, body, links, showState: createRenderer(state, (words) => badge(...words)) };
}

async function showSignIn(problem) {
  frame = current = undefined;
  keptPages.clear();
  document.title = "Sign in · Postern";
  const box = el("main.card.signin", brand(), el("h1", "Sign in"), el("p.notice.bad", { role: "alert" }, problem),
    el("p", "On the machine that runs Postern, this command prints a link that works once:"), el("pre", "postern console"));
  fill(root, box);
  if ((await request("GET", "/session").catch(() => ({}))).password) {
    box.append(form((data) => signIn(Object.fromEntries(data)).then(route),
      el("p", "Or use the account that runs it:"),
      renderField("Account", input("user", { required: true, autocomplete: "username" })),
      renderField("Password", input("password", { type: "password", required: true, autocomplete: "current-password" })),
      el(".actions", submit("Sign in"))));
  }
}

async function route() {
  if (current?.hasUnsavedEdit?.()) {
    const target = location.hash;
    history.replaceState(null, "", current.hash);
    if (!(await confirmDiscard())) return;
    history.replaceState(null, "", target || "/");
  }
  if (current?.isKept) keptPages.set(current.hash, Object.assign(current, { scrollY }));
  if (keptPages.size > maxKeptPages) keptPages.delete(keptPages.keys().next().value);
  let [name, ...path] = location.hash.slice(1).split("/");
  if (name === "signin") {
    history.replaceState(null, "", "/");
    try {
      await signIn({ code: path[0] });
      const { tokens, owners } = await get("setup");
      if (!tokens) name = "setup";
      else if (!owners.length && (await get("status")).state === "not running") name = "setup";
    } catch (error) {
      if (!isSignedIn()) return showSignIn(capitalize(error.message));
    }
    path = [];
  }
  if (!isSignedIn()) return showSignIn();
  if (!Object.hasOwn(pages, name)) name = "overview";
  if (!location.hash) history.replaceState(null, "", `#${name}`);
  const moved = Boolean(frame);
  frame ??= buildFrame();
  const isRevisit = history.state?.isVisited; // Back or Forward, not a link
  history.replaceState({ isVisited: true }, "");
  current = (isRevisit && keptPages.get(location.hash)) || { name, hash: location.hash, ...pages[name].open(...path) };
  fill(frame.heading, pages[name].title);
  fill(frame.body, current.node);
  for (const link of frame.links) link.node.ariaCurrent = link.name === name ? "page" : null;
  if (moved) frame.heading.focus();
  scrollTo(0, current.scrollY ?? 0);
  refresh();
}

// followView shows the page that POST views has asked for since this one was loaded.
function followView({ serial = 0, page, channel, thread }) {
  if (lastView !== undefined && serial > lastView) location.hash = [page, channel, thread].filter(Boolean).join("/");
  lastView = serial;
}

async function refresh() {
  const page = current;
  if (!page) return;
  page.again = page.refreshing;
  if (page.refreshing) return;
  page.refreshing = true;
  const { links, showState, trouble } = frame;
  try {
    const status = await get("status");
    showState(getHealth(status));
    for (const link of links) fill(link.waiting, link.page.waiting?.(status) || "");
    const waiting = pages.approvals.waiting(status);
    if (page === current) document.title = `${waiting ? `(${waiting}) ` : ""}${pages[page.name].title} · Postern`;
    followView(status.view);
    await page.refresh(status);
    fill(trouble);
    if (status.running) resolveNames();
  } catch (error) {
    if (page === current && trouble.textContent !== capitalize(error.message)) fill(trouble, capitalize(error.message));
    showState(["Out of date", "warn"]);
  }
  page.refreshing = false;
  if (page.again) refresh();
}

createThemeSwitch();
history.scrollRestoration = "manual";
addEventListener("beforeunload", (event) => current?.hasUnsavedEdit?.() && event.preventDefault());
addEventListener("hashchange", route);
addEventListener("signedout", () => showSignIn());
addEventListener("acted", refresh);
document.addEventListener("visibilitychange", refresh);
setInterval(() => document.hidden || refresh(), refreshEvery);
route();
