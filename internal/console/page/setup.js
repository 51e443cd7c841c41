// From nothing to a working bot, and the doctor's checks.
import { api, get, renderName } from "./api.js";
import { badge, button, createRenderer, el, fill, form, input, renderField, renderExternalLink, capitalize, submit, table, toast } from "./dom.js";

// step opens and closes itself only when it becomes done or undone.
function step(title, ...children) {
  const mark = el("span");
  const node = el("details.card.step", el("summary", el("h2", title), mark), el(".stack", children));
  return { node, done: createRenderer(mark, (done) => ((node.open = !done), done && badge("Done", "good"))) };
}

function app() {
  const [choices, link] = [el(".choices"), el("span")];
  async function make(data) {
    const answer = await api("POST", "setup/manifest", { name: data.get("name").trim(), features: ["dms", ...data.getAll("feature")] });
    fill(link, renderExternalLink(answer.link, "Create it in Slack", ".button"));
  }
  const node = form(make, renderField("The bot's name", input("name", { placeholder: "Postern" })), choices, el(".actions", submit("Prepare the app"), link));
  node.oninput = () => fill(link);
  const choice = (f) => el("label", { title: f.scopes.join(", ") },
    input("feature", { type: "checkbox", value: f.name, checked: f.default || f.name === "dms", disabled: f.name === "dms" }), capitalize(f.help));
  return { ...step("1. Create the Slack app", el("p.muted", "It asks only for the scopes of what you choose."), node), show: createRenderer(choices, (features) => features.map(choice)) };
}

function tokens() {
  const secret = (name, placeholder) => input(name, { type: "password", autocomplete: "new-password", placeholder });
  async function save(data, node) {
    await api("PUT", "setup/tokens", Object.fromEntries(data));
    node.reset();
    toast("Slack accepted the tokens. They apply when the process next starts.");
  }
  return step("2. Give it the tokens", form(save,
    renderField("Bot token", secret("bot", "xoxb-…"), "Under Install App. Your workspace may have an admin approve the app first."),
    renderField("App token", secret("app", "xapp-…"), "Under Basic Information, App-Level Tokens, with the scope connections:write."),
    el(".actions", submit("Check and save"))));
}

function owner() {
  const body = el("div");
  const ask = () => form((data) => api("PUT", "setup/owner", Object.fromEntries(data)),
    renderField("Your member id", input("user", { required: true, placeholder: "U012AB3CD" }), "In Slack: your profile, the three dots, Copy member ID."),
    el(".actions", submit("Make me the owner")));
  const list = (owners) => el("p", owners.map((id, i) => [i > 0 && ", ", renderName(id)]), " may send DMs and approve. Add or remove people under ", el("a", { href: "#access" }, "Access"), ".");
  return { ...step("3. Let yourself in", body), show: createRenderer(body, (owners) => (owners.length ? list(owners) : ask())) };
}

function checks() {
  const results = el("div", { role: "status" });
  const states = { ok: ["OK", "good"], warn: ["Warning", "warn"], fail: ["Failed", "bad"] };
  async function run() {
    const { checks } = await api("POST", "checks");
    fill(results, table(["Result", "Check", "Finding"], checks.map((c) => [badge(...states[c.state]), c.name, [capitalize(c.detail), c.cure && el(".muted", capitalize(c.cure))]])));
  }
  return el("section.card", el(".spread", el("div", el("h2", "Checks"), el("p.muted", "The home, Slack and the agent. Nothing is posted.")), button("Run the checks", run)), results);
}

export function setup() {
  const [first, second, third] = [app(), tokens(), owner()];
  const fourth = step("4. Start an agent", el("p", "Run one of these on Postern's machine. That process takes over this console."),
    el("pre", "postern acp -- opencode acp   # or any other ACP agent\npostern claude                # Claude Code"));
  return {
    node: [first.node, second.node, third.node, fourth.node, checks()],
    async refresh(status) {
      const progress = await get("setup");
      first.show(progress.features);
      third.show(progress.owners);
      first.done(progress.tokens);
      second.done(progress.tokens);
      third.done(progress.owners.length > 0);
      fourth.done(status.state !== "not running");
    },
  };
}
