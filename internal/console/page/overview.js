// Health, what waits for a person, the plots and the latest events.
import { api } from "./api.js";
import { button, createRenderer, confirmAction, count, el, form, input, renderField, submit, renderExternalLink, capitalize, time, toast } from "./dom.js";
import { createFeed } from "./events.js";
import { pending } from "./pending.js";
import { plots } from "./plots.js";
import { createTurnList } from "./turns.js";

export const countUndelivered = (s) => (s.outbox.dead ?? 0) + (s.outbox.uncertain ?? 0) + (s.inbox.dead ?? 0);

// getHealth returns a word or two, and their tone.
export function getHealth(s) {
  if (s.state === "connected") return s.ok ? ["Connected", "good"] : ["Needs attention", "warn"];
  return [capitalize(s.state), s.state === "connecting" || s.ok ? "warn" : "bad"];
}

async function stop() {
  if (!(await confirmAction("Disconnect the whole bot?", "Running turns get a few seconds to finish. Messages that arrive meanwhile are read when it starts again.", "Disconnect"))) return;
  await api("POST", "stop");
  toast("Stopped.");
}

// Each pattern matches a problem's remediation, and a link takes the place of the match.
const remediations = [
  [/see: postern outbox list$/, "outbox", "Open the outbox"],
  [/check who is admitted with: postern restore status$/, "access", "Confirm who is admitted"],
  [/(see|run): postern doctor$/, "setup", "Run the checks"],
  [/start one with postern acp.*$/, "setup", "Set one up"],
  [/(?<=access\.json.*in force)$/, "access", "Edit access.json"],
  [/(?<=a new one will not start)$/, "settings", "Edit the settings"],
];

function renderProblem(problem) {
  const [pattern, page, label] = remediations.find(([pattern]) => pattern.test(problem)) ?? [/(start it with: postern start|, or accept the loss with: .*)$/];
  return el("p.notice.warn", capitalize(problem.replace(pattern, "").replace(/[;. ]*$/, ". ")), page && el("a", { href: `#${page}` }, label));
}

async function acceptLoss(data) {
  if (await confirmAction("Accept the loss?", "The journal records the gap under your name, for good.", "Accept")) await api("POST", "journal/accept-loss", Object.fromEntries(data));
}

function renderSummary(s) {
  return [
    el(".spread",
      el("div",
        el("h2.large", s.bot ? `@${s.bot}` : "Not connected to Slack"),
        el("p.muted", [s.workspace && new URL(s.workspace).host, s.agent, s.processes > 1 && count(s.processes, "process", "processes")].filter(Boolean).join(" · "),
          s.bot && s.since && [" · up since ", time(s.since)])),
      el(".actions",
        s.state === "stopped" && button("Start", () => api("POST", "start").then(() => toast("Started.")), ".primary"),
        ["connected", "connecting"].includes(s.state) && button("Disconnect", stop),
        s.state === "not running" && el("a.button.primary", { href: "#setup" }, "Set up"),
        renderExternalLink(s.slackLink, "Open in Slack", ".button"))),
    s.problems.map(renderProblem),
    s.journalLost && form(acceptLoss, renderField("If the file cannot be restored, what happened to it?", input("reason", { required: true })), el(".actions", submit("Accept the loss"))),
    s.restartNeeded && el("p.notice", "settings.json has changed. Restart the process to apply it."),
  ];
}

function renderFigures(s) {
  const figure = (n, label, page) => el("a.figure", { href: `#${page}` }, el("b", n.toLocaleString()), label);
  return [
    figure(s.inbox.active ?? 0, s.inbox.active === 1 ? "turn running" : "turns running", "overview"),
    figure(s.inbox.pending ?? 0, "queued", "threads"),
    figure(s.approvals + s.questions, "to decide", "approvals"),
    figure(countUndelivered(s), "stuck", "outbox"),
  ];
}

export function overview() {
  const [head, row] = [el(".stack"), el(".figures")];
  const [showHead, showFigures] = [createRenderer(head, renderSummary), createRenderer(row, renderFigures)];
  const [turns, charts, cards, latest] = [createTurnList(), plots(), pending(2), createFeed({ limit: 8 })];
  return {
    node: [el("section.card", head, row), turns.node, charts.node,
      el(".pair", cards.node, el("section.card", el(".spread", el("h2", "Latest activity"), el("a", { href: "#activity" }, "All activity")), latest.node))],
    refresh(status) {
      const { inbox, outbox, approvals, questions, ...rest } = status; // the figures change more often than the buttons
      showHead(rest);
      showFigures({ inbox, outbox, approvals, questions });
      return Promise.all([turns.refresh(), charts.refresh(), cards.refresh(status), latest.refresh()]);
    },
  };
}
