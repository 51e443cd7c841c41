// An editor for a file of the home, with line numbers and a guard against losing an edit.
import { api, get } from "./api.js";
import { button, confirmAction, el, fill } from "./dom.js";

export const confirmDiscard = () => confirmAction("Discard your edit?", "It has not been saved.", "Discard");

// createEditor edits the file that GET and PUT path read and write.
export function createEditor(path, label) {
  const text = el("textarea.mono", { name: "text", wrap: "off", disabled: true, spellcheck: false, "aria-label": label });
  const lineNumbers = el("pre.mono", { "aria-hidden": "true" });
  let revision, savedText;
  function setText(value = text.value) {
    if (value !== text.value) text.value = value;
    const lineCount = text.value.split("\n").length;
    text.rows = Math.max(lineCount + 1, 6);
    fill(lineNumbers, Array.from({ length: lineCount }, (_, i) => i + 1).join("\n"));
  }
  text.oninput = () => setText();
  const hasUnsavedEdit = () => !text.disabled && text.value !== savedText;
  function showFile(file) {
    setText(file.text);
    [revision, savedText, text.disabled] = [file.revision, text.value, false];
  }
  return {
    node: el(".editor", el(".lines", lineNumbers, text)),
    reloadButton: button("Load it again", async () => (!hasUnsavedEdit() || (await confirmDiscard())) && showFile(await get(path))),
    getText: () => text.value,
    setText,
    hasUnsavedEdit,
    async save(value = text.value) {
      const file = await api("PUT", path, { revision, text: value });
      [revision, savedText] = [file.revision, value];
    },
    async refresh() {
      if (hasUnsavedEdit()) return;
      const [before, file] = [revision, await get(path)];
      if (!hasUnsavedEdit() && revision === before && file.revision !== revision) showFile(file); // nothing was typed or saved meanwhile
    },
  };
}
