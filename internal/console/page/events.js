// The journal, as a feed, a list of threads, and one thread's timeline.
import { findUserID, get, renderName } from "./api.js";
import { badge, button, createRenderer, el, empty, fill, form, input, renderField, submit, renderExternalLink, capitalize, time } from "./dom.js";

const effects = { auto_approve: ["Allowed", "good"], require_approval: ["Asked", "warn"], deny: ["Denied", "bad"] };
const tones = {
  good: ["answered", "allow", "allowed", "auto_approve", "delivered"],
  warn: ["require_approval", "uncertain", "asked", "expired", "parked", "card", "withheld"],
  bad: ["deny", "denied", "refused", "dead", "failed", "quarantined", "timed out"],
};
const tone = (e) => Object.keys(tones).find((name) => tones[name].includes(e.outcome || e.kind)) ?? "plain";
const defaultMaxRows = 500;

// renderThreadLink links to a thread's timeline. A DM outside any thread has its part of the feed.
export const renderThreadLink = (channel, thread) => el("a", { href: thread ? `#threads/${channel}/${thread}` : `#activity/${channel}` }, renderName(channel));

function renderDescription(e) {
  if (e.kind === "decision" && Object.hasOwn(effects, e.outcome)) {
    return el("span", { title: e.text }, badge(...effects[e.outcome]), " ", el("b", e.tool), " ", e.subject && el("code", e.subject), " ",
      el("span.muted", e.rule ? `rule ${e.rule}` : "no rule"));
  }
  const parts = e.user ? e.text.split(e.user) : [e.text];
  return parts.map((part, i) => (i > 0 ? [renderName(e.user), part] : capitalize(part)));
}

const row = (e, where = e.channel && renderThreadLink(e.channel, e.thread), prefix = "") =>
  el("li", time(e.time), el(`i.dot.${tone(e)}`), el(".what", prefix, renderDescription(e)), el(".where", where, e.agent && el("span.muted", ` · ${e.agent}`)));

// renderThreadRow distinguishes threads of a channel by start time.
const renderThreadRow = (e) => row(e, [renderThreadLink(e.channel, e.thread), Number(e.thread) > 0 && [", begun ", time(new Date(e.thread * 1000).toISOString())]],
  e.requester && el("div", el("b", renderName(e.requester)), " ", badge(capitalize(e.turnOutcome ?? "running"), tone({ outcome: e.turnOutcome }))));

// createFeed keeps the newest events on top. With paged it offers older ones.
export function createFeed({ limit, channel, paged, source = "activity", search }) {
  const key = source === "threads" ? (e) => `${e.channel}/${e.thread}` : (e) => e.seq;
  const [list, end] = [el("ol.events"), el(".actions")];
  const rows = new Map();
  let [newest, next, maxRows] = [0, 0, paged ? defaultMaxRows : limit];

  function add(events, onTop) {
    for (const e of onTop ? events.toReversed() : events) {
      if (rows.has(key(e)) && !onTop) continue;
      rows.get(key(e))?.node.remove();
      rows.set(key(e), { seq: e.seq, node: source === "threads" ? renderThreadRow(e) : row(e) });
      list[onTop ? "prepend" : "append"](rows.get(key(e)).node);
      newest = Math.max(newest, e.seq);
    }
    for (const [k, { seq, node }] of [...rows].sort(([, a], [, b]) => b.seq - a.seq).slice(maxRows)) {
      node.remove();
      rows.delete(k);
      next = Math.max(next, seq + 1);
    }
    showEnd([rows.size > 0, paged && next > 0]);
  }
  async function loadOlder() {
    let page = { next, more: true, events: [] };
    for (let tries = 0; tries < 20 && page.more && page.events.every((e) => rows.has(key(e))); tries++) {
      page = await get(source, { limit, channel, ...search, before: page.next });
    }
    [next, maxRows] = [page.more ? page.next : 0, paged ? maxRows + limit : maxRows];
    add(page.events, false);
  }
  const showEnd = createRenderer(end, ([any, more]) => [!any && empty(more ? "Nothing lately." : search ? "Nothing matches." : "Nothing yet."), more && button("Show older", loadOlder)]);

  let begun = false;
  return {
    node: [list, end],
    async refresh() {
      if (!begun) return loadOlder().then(() => (begun = true));
      const page = await get(source, { limit, channel, ...search, after: newest });
      if (page.more && page.events.length) { // so much is new that there would be a gap
        rows.clear();
        fill(list);
        next = page.next;
      }
      add(page.events, true);
    },
  };
}

// createSearchPage is a feed under a form that searches by person, command and date.
function createSearchPage(title, options) {
  const results = el(".stack");
  let feed = createFeed(options);
  fill(results, feed.node);
  async function applySearch(data) {
    const getMidnight = (name, days) => {
      if (!data.get(name)) return "";
      const date = new Date(`${data.get(name)}T00:00`);
      date.setDate(date.getDate() + days);
      return date.toISOString();
    };
    const search = { user: findUserID(data.get("user").trim()), text: data.get("text"), since: getMidnight("since", 0), until: getMidnight("until", 1) };
    const next = createFeed({ ...options, search });
    await next.refresh();
    feed = next;
    fill(results, feed.node);
  }
  const searchForm = form(applySearch, el(".fields.search",
    renderField("Person", input("user", { placeholder: "name or id" })), renderField("Command or text", input("text")),
    renderField("From", input("since", { type: "date" })), renderField("To", input("until", { type: "date" })), submit("Search")));
  return { node: el("section.card", el("h2", title), searchForm, results), isKept: true, refresh: () => feed.refresh() };
}

export const activity = (channel) => createSearchPage(channel ? renderName(channel) : "From the journal, as it happens", { limit: 50, channel, paged: true });

export const threads = (channel, thread) =>
  thread ? createTimelinePage(channel, thread) : createSearchPage("Each thread, by its latest event", { limit: 50, paged: true, source: "threads" });

function createTimelinePage(channel, thread) {
  const [list, link, end] = [el("ol.events"), el(".actions"), el("div")];
  const showLink = createRenderer(link, (workspace) => workspace && renderExternalLink(`${workspace.replace(/\/$/, "")}/archives/${channel}/p${thread.replace(".", "")}`, "Open in Slack", ".button"));
  let after = 0;
  return {
    node: el("section.card", el(".spread", el("div", el("h2.large", renderName(channel)), el("p.muted", "The journal holds what was decided, and not what was said.")), link), list, end),
    async refresh(status) {
      showLink(status.workspace ?? "");
      for (let page = { more: true }; page.more && list.isConnected;) {
        page = await get(`threads/${encodeURIComponent(channel)}/${encodeURIComponent(thread)}`, { after });
        after = page.next;
        list.append(...page.events.map((e) => row(e, `entry ${e.seq}`)));
        fill(end, page.more ? empty("Reading on…") : !list.children.length && empty("The journal has nothing on this thread."));
      }
    },
  };
}
