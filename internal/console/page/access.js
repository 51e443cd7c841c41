// People, channels and rules: access.json, with a check before every change.
import { api, get, renderName, resolveNames } from "./api.js";
import { button, capitalize, card, confirmAction, count, createRenderer, el, form, input, renderField, submit, table, toast } from "./dom.js";
import { createEditor } from "./editor.js";
import { renderEffect } from "./policy.js";

const renderID = (id) => [renderName(id), " ", el("small.mono", id)];
const joinNames = (ids) => ids.map((id, i) => [i > 0 && ", ", renderName(id)]);

function renderCheck({ admitted, findings, unknownIds, replay, changedCount }) {
  return el(".stack",
    unknownIds.map((id) => el("p.notice.bad", `Slack gave no name for ${id}. Check that id.`)),
    !admitted.owners.length && el("p.notice.bad", "There would be no owner to approve anything."),
    findings.map((f) => el("p.notice.warn", `Line ${f.line}: ${f.message}`)),
    admitted.owners.length > 0 && el("div", "Owners: ", joinNames(admitted.owners)),
    Object.entries(admitted.channels).map(([id, users]) => el("div", renderName(id), ": ", users.length ? joinNames(users) : "everyone in it")),
    el("div", `${changedCount} of ${count(replay.decisions, "decision")} in the last week would change.`),
    replay.turned.map((c) => el("div", el("code", `${c.action.tool} ${JSON.stringify(c.action.args ?? {}).slice(0, 120)}`), " ", renderEffect(c.was), " → ", renderEffect(c.now.effect))));
}

export function access() {
  const editor = createEditor("access", "access.json");
  async function checkAndSave(text) {
    const confirmed = confirmAction("Save access.json?", renderCheck(await api("POST", "access/check", { text })), "Save");
    resolveNames();
    if (!(await confirmed)) return false;
    await editor.save(text);
    editor.setText(text);
    toast("Saved. It applies to the next message.");
    return true;
  }
  const applyEdit = async (edit) => checkAndSave((await api("POST", "access/edit", { text: editor.getText(), ...edit })).text);
  const createRemoveButton = (label, edit) => button(label, () => applyEdit({ change: "remove", ...edit }), ".danger");
  async function add(data, node) {
    const ids = Object.fromEntries([...data].filter(([, value]) => value.trim()));
    if (await applyEdit({ change: "add", ...ids })) node.reset();
  }

  const [notice, people] = [el("div"), el("div")];
  const confirmRestore = () => api("POST", "restore/confirm").then(() => toast("Confirmed."));
  const showNotice = createRenderer(notice, (reason) => reason && card("Confirm who is admitted",
    el("p.notice.warn", `${capitalize(reason)}, so only the first owner is served. Remove whoever has left since, here and among the `, el("a", { href: "#settings" }, "credentials"), "."),
    el(".actions", button("These are correct", confirmRestore, ".primary"))));
  const showPeople = createRenderer(people, ({ owners, channels, approverKeys }) => table(["Who", "Where", ""], [
    ...owners.map((user) => [renderID(user), "Owner: direct messages and approvals", createRemoveButton("Remove everywhere", { user })]),
    ...Object.entries(channels).flatMap(([channel, users]) => [
      [el("b", renderID(channel)), users.length ? count(users.length, "member") : "Everyone in it", createRemoveButton("Remove channel", { channel })],
      ...users.map((user) => [renderID(user), ["In ", renderName(channel)], createRemoveButton("Remove", { user, channel })])]),
    ...approverKeys.map((name) => [el("code", name), "May sign grants", ""])]));
  return {
    node: [notice,
      card("People and channels", people, form(add,
        el(".fields", renderField("Member id", input("user", { placeholder: "U012AB3CD" })), renderField("Channel id", input("channel", { placeholder: "C012AB3CD" }))),
        el("small", "A member alone becomes an owner. A channel alone admits everyone in it."), el(".actions", submit("Add")))),
      card("access.json", el("p.muted", 'The rules are under "policy". Comments are kept.'),
        form(() => checkAndSave(editor.getText()), editor.node, el(".actions", submit("Check and save"), editor.reloadButton)))],
    hasUnsavedEdit: editor.hasUnsavedEdit,
    async refresh() {
      const [restore] = await Promise.all([get("restore"), editor.refresh()]);
      showNotice(restore.unconfirmed && restore.reason);
      showPeople(restore.admitted);
    },
  };
}
