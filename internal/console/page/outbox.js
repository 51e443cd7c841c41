// Messages that are not delivered, and turns that are quarantined.
import { api, get, renderName } from "./api.js";
import { badge, button, confirmAction, count, el, empty, fill, createListRenderer, capitalize, time, toast } from "./dom.js";
import { renderThreadLink } from "./events.js";

const most = 100;
const states = {
  dead: { title: "Not delivered", tone: "bad" },
  uncertain: { title: "May have been delivered", tone: "warn", risk: "If the first one did land, it will show twice. Look at the thread first." },
  quarantined: { title: "A turn was set aside", tone: "bad", risk: "The agent may already have done a part of it, and may do that again." },
};

const contents = {
  request: "A request from", reply: "The agent's reply to", post: "A post", file: "A file for", reaction: "A reaction for", card: "An approval card for", notice: "Postern's notice to",
};

function item(x) {
  const state = x.kind === "turn" ? "quarantined" : x.state;
  const { title = "Waits to be sent", tone, risk } = states[state] ?? {};
  const [channel, thread] = x.lane.split(":");
  const isRetryFailed = x.earlierAttempts > 0 && x.state === "dead";
  async function retry() {
    if (risk && !(await confirmAction("Try it again?", risk, "Retry"))) return;
    await api("POST", "outbox/retry", { key: x.key });
    toast("It will be tried again.");
  }
  async function drop() {
    if (!(await confirmAction("Give it up?", "This cannot be undone.", "Drop"))) return;
    await api("POST", "outbox/drop", { key: x.key });
    toast("Dropped.");
  }
  return el("article.card",
    el(".spread", el("h2", title), badge(capitalize(state), tone)),
    x.content && el("p", x.user ? [contents[x.content], " ", renderName(x.user)] : capitalize(x.content)),
    x.excerpt && el("pre", x.excerpt),
    x.reason && el(isRetryFailed ? "p.prose.notice.bad" : "p.prose", isRetryFailed ? `The retry failed too: ${x.reason}` : capitalize(x.reason)),
    el("p.muted", renderThreadLink(channel, /^\d/.test(thread) && thread), ` · ${count(x.attempts + (x.earlierAttempts ?? 0), "attempt")} · `, time(x.changed), " · ", el("code", x.key)),
    el(".actions", tone && button("Retry", retry, ".primary"), state !== "active" && button("Drop", drop, ".danger")));
}

export function outbox() {
  const [list, note] = [el(".cards"), el("div")];
  const show = createListRenderer(list, (x) => [x.kind, x.key, x.state, x.attempts, x.changed].join(), item);
  return {
    node: [list, note],
    async refresh() {
      const all = await get("outbox");
      show(all.toSorted((a, b) => Object.hasOwn(states, b.state) - Object.hasOwn(states, a.state)).slice(0, most));
      fill(note, !all.length && el(".card", empty("Nothing waits to be sent.")), all.length > most && empty(`${all.length - most} more wait behind these.`));
    },
  };
}
