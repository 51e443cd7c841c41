// The rules in force, and what they would decide on a call.
import { api, get, renderName } from "./api.js";
import { badge, card, createRenderer, count, el, empty, fill, form, input, renderField, capitalize, submit, table } from "./dom.js";

const effects = { auto_approve: ["Allow", "good"], require_approval: ["Ask a person", "warn"], deny: ["Deny", "bad"] };
export const renderEffect = (name) => badge(...effects[name]);
const literal = (value) => el("code", typeof value === "string" ? value : JSON.stringify(value));

function formatQuorum(r) {
  const by = r.approveBy?.map((id, i) => [i > 0 && ", ", renderName(id)]) ?? "the owners";
  return [count(r.approvers ?? 1, "approval"), " from ", by, r.barRequester && ", not the requester"];
}

// renderOtherTerms shows every key that has no column of its own, including those of later releases.
const renderOtherTerms = ({ id, effect, match, reason, approvers, approveBy, barRequester, ...others }) =>
  Object.entries(others).map(([key, value]) => el(".match", key, literal(value)));

function rules({ rules, findings }) {
  if (!rules.length) return empty("There are no rules, so every action needs a person. Add them under \"policy\" on the Access page.");
  return [
    findings.map((f) => el("p.notice.warn", capitalize(f.message))),
    table(["Rule", "Effect", "Matches", "Terms"], rules.map((r) => [
      el("b", r.id), renderEffect(r.effect),
      Object.entries(r.match).filter(([field, value]) => field !== "tier" || value !== "default").map(([field, value]) => el(".match", el("span.muted", field), [value].flat().map(literal))),
      el("span.muted", r.effect === "require_approval" && el("div", formatQuorum(r)), renderOtherTerms(r), r.reason),
    ])),
  ];
}

function renderDecision(x) {
  const result = (t) => ({ yes: "matches", no: `no: ${t.field}`, maybe: `may match: ${t.field}` })[t.result];
  return [
    el("p.verdict", renderEffect(x.effect), " ", x.rule && ["by rule ", el("b", x.rule), ": "], x.reason, x.effect === "require_approval" && [" · ", formatQuorum(x)]),
    el("details", el("summary", "How it was decided"), el("p.muted", "In the directory ", el("code", x.dir)),
      (x.parts ?? []).map((part) => [el("p", el("code", part.what)), table(["Rule", "Effect", "Result"], (part.tried ?? []).map((t) => [t.rule, renderEffect(t.effect), result(t)]))])),
  ];
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`The arguments are not JSON: ${error.message}`);
  }
}

function createExplainForm() {
  const answer = el(".stack", { role: "status" });
  async function explain(data, formNode) {
    fill(answer);
    const { args, ...rest } = Object.fromEntries([...data].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));
    const call = { ...rest, args: args && (rest.tool === "Bash" && args[0] !== "{" ? { command: args } : parse(args)) };
    const decision = await api("POST", "policy/explain", call);
    if (String([...data]) === String([...new FormData(formNode)])) fill(answer, renderDecision(decision));
  }
  const node = card("What would this call get?",
    form(explain,
      el(".fields",
        renderField("Tool", input("tool", { required: true, value: "Bash" })),
        renderField("Channel id", input("channel", { placeholder: "optional" })),
        renderField("Member id", input("user", { placeholder: "optional" })),
        renderField("Working directory", input("dir", { placeholder: "the agent's" }))),
      renderField("Arguments", input("args", { className: "mono", placeholder: "git push origin main" }), "A JSON object or, for Bash, just the command. Nothing is run."),
      el(".actions", submit("Explain"))),
    answer);
  node.oninput = () => fill(answer); // the verdict was for another call
  return node;
}

export function policy() {
  const list = el(".stack");
  const show = createRenderer(list, rules);
  return { node: [createExplainForm(), card("Rules in force", list, el(".actions", el("a.button", { href: "#access" }, "Edit the rules")))], refresh: async () => show(await get("policy")) };
}
