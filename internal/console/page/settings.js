// settings.json, secrets, credentials and updates.
import { api, get } from "./api.js";
import { badge, button, card, createRenderer, confirmAction, el, empty, fill, form, input, renderField, capitalize, submit, table, time, toast } from "./dom.js";
import { createEditor } from "./editor.js";

function createSettingsEditor() {
  const [editor, keys] = [createEditor("config", "settings.json"), el("dl")];
  const save = () => editor.save().then(() => toast("Saved. It applies when the process next starts."));
  const renderSection = ([section, names]) => [el("dt", section || "top level"), el("dd.match", names.map((name) => el("code", name)))];
  return {
    node: card("settings.json", form(save, editor.node, el(".actions", submit("Check and save"), editor.reloadButton)), el("details", el("summary", "The keys"), keys)),
    hasUnsavedEdit: editor.hasUnsavedEdit,
    async refresh() {
      if (!keys.children.length) fill(keys, Object.entries(await get("config/keys")).map(renderSection));
      await editor.refresh();
    },
  };
}

const createRemoveButton = (label, kind, name, detail) => button(label, async () => {
  if (await confirmAction(`${label} ${name}?`, detail, label)) await api("DELETE", `${kind}/${encodeURIComponent(name)}`);
}, ".danger");

function secrets() {
  const list = el("div");
  const show = createRenderer(list, (names) => (names.length
    ? table(["Name", ""], names.map((name) => [el("code", name), createRemoveButton("Remove", "secrets", name, "An agent that needs it will not start.")]))
    : empty("None is stored.")));
  async function store(data, node) {
    await api("PUT", `secrets/${encodeURIComponent(data.get("name").trim())}`, { value: data.get("value") });
    node.reset();
    toast("Stored. The agent gets it at its next start.");
  }
  return {
    node: card("Secrets", el("p.muted", "For the agent's secret_env. A value can be replaced, and never read back."), list,
      form(store, el(".fields", renderField("Name", input("name", { required: true })), renderField("Value", el("textarea.secret", { name: "value", rows: 1, required: true, autocomplete: "off", spellcheck: false }))),
        el(".actions", submit("Store")))),
    refresh: async () => show(await get("secrets")),
  };
}

function credentials() {
  const list = el("div");
  const show = createRenderer(list, (all) => table(["Name", "Scope", "Kind", "Made", ""], all.map((c) =>
    [el("b", c.name), c.scope, c.kind, time(c.created), createRemoveButton("Revoke", "credentials", c.name, "Every credential and session of that name ends at once.")])));
  return {
    node: card("Credentials", el("p.muted", "Make one with ", el("code", "postern credential create NAME --scope read"), "."), list),
    refresh: async () => show(await get("credentials")),
  };
}

function updates() {
  const [state, offer] = [el(".stack"), el(".actions", { role: "status" })];
  const show = createRenderer(state, ({ current, last }) => [
    el("p", "This is ", el("b", current), "."),
    last && el("p", badge(capitalize(last.state), last.error ? "bad" : "good"), ` ${last.from} to ${last.to}, `, time(last.time), last.error && `: ${last.error}`),
  ]);
  async function install() {
    await api("POST", "updates");
    fill(offer, "Installing. A service restarts by itself.");
  }
  async function check() {
    const release = await api("POST", "updates/check");
    fill(offer, release.available ? button(`Install ${release.latest}`, install, ".primary") : `The newest release is ${release.latest}.`);
  }
  return { node: card("Updates", state, el(".actions", button("Check for an update", check), offer)), refresh: async () => show(await get("updates")) };
}

export function settings() {
  const parts = [createSettingsEditor(), secrets(), credentials(), updates()];
  return { node: parts.map((part) => part.node), hasUnsavedEdit: parts[0].hasUnsavedEdit, refresh: () => Promise.all(parts.map((part) => part.refresh())) };
}
