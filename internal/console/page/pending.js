// Requests for approval and private questions.
import { api, get, renderName } from "./api.js";
import { badge, button, el, empty, fill, form, input, createListRenderer, renderField, renderExternalLink, submit, time, toast } from "./dom.js";
import { renderThreadLink } from "./events.js";

const renderFields = (pairs) => el("dl", pairs.map(([label, value]) => [el("dt", label), el("dd", value)]));

function approval(a) {
  const decide = (action, done) => () => api("POST", `approvals/${encodeURIComponent(a.code)}/decision`, { action }).then(() => toast(done));
  return el("article.card.ask",
    el(".spread", el("h2", a.tool), badge("Approval needed", "warn")),
    el("pre", a.substance),
    renderFields([
      ...a.facts.map((f) => [f.label, f.value]),
      ...(a.channel ? [["In", renderThreadLink(a.channel, a.thread)]] : []),
      ...(a.allowedBy.length ? [["Allowed by", a.allowedBy.map((id, i) => [i > 0 && ", ", renderName(id)])]] : []),
      ...(a.missing > 1 || a.allowedBy.length ? [["Still needed", a.missing]] : []),
      ["Open until", time(a.expires)],
    ]),
    el(".actions",
      button("Allow", decide("allow", a.missing > 1 ? "Your approval is counted; more are needed." : "Allowed."), ".primary"),
      button("Deny", decide("deny", "Denied."), ".danger"),
      el("span.muted", "code ", el("code", a.code))));
}

function control(f) {
  const required = !f.optional;
  const options = f.kind === "boolean" ? [{ value: "true", label: "Yes" }, { value: "false", label: "No" }] : f.options;
  if (!options) return input(`field.${f.id}`, { required, value: f.default[0] ?? "", ...(f.kind === "number" && { type: "number", step: "any" }) });
  const multiple = f.kind === "multiselect";
  return el("select", { name: `field.${f.id}`, required, multiple }, !multiple && el("option", { value: "" }, "Choose…"),
    options.map((o) => el("option", { value: o.value, selected: f.default.includes(o.value) }, o.label)));
}

function question(q) {
  const decide = (body, done) => api("POST", `questions/${encodeURIComponent(q.id)}/decision`, body).then(() => toast(done));
  const content = (data) => Object.fromEntries(q.fields.map((f) => [f.id, data.getAll(`field.${f.id}`).filter(Boolean)]));
  return el("article.card.ask",
    el(".spread", el("h2", q.title || "A question"), badge("Private question", "warn")),
    el("p.prose", q.text),
    q.link && el("p", renderExternalLink(q.link, q.link)),
    renderFields([["For", renderName(q.user)], ["In", renderThreadLink(q.channel, q.thread)]]),
    form((data) => decide({ action: "accept", content: content(data) }, "Answered."),
      q.fields.map((f) => renderField(f.label + (f.optional ? " (optional)" : ""), control(f), f.hint)),
      el(".actions", submit("Answer"), button("Decline", () => decide({ action: "decline" }, "Declined.")))));
}

// pending shows at most so many cards, and is empty without any.
export function pending(most) {
  const node = el(".cards");
  const show = createListRenderer(node, (x) => x.id ?? `${x.code}/${x.digest}/${x.missing}`, (x) => (x.id ? question(x) : approval(x)));
  return {
    node,
    async refresh(status) {
      const [open, asked] = await Promise.all([status.approvals ? get("approvals") : [], status.questions ? get("questions") : []]);
      show([...open, ...asked].slice(0, most));
    },
  };
}

export function approvals() {
  const most = 100;
  const [cards, note] = [pending(most), el("div")];
  return {
    node: [cards.node, note],
    async refresh(status) {
      await cards.refresh(status);
      const waiting = status.approvals + status.questions;
      fill(note, waiting === 0 && el(".card", empty("Nothing waits for a person.")), waiting > most && empty(`${waiting - most} more wait behind these.`));
    },
  };
}
