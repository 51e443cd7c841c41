// The turns that are running, each with Stop.
import { api, get, renderName } from "./api.js";
import { badge, button, card, confirmAction, createListRenderer, el, fill, toast } from "./dom.js";
import { renderThreadLink } from "./events.js";

function formatAge(since) {
  const seconds = Math.max(0, Math.round((Date.now() - new Date(since)) / 1000));
  return seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
}

function renderTurn(turn) {
  async function stopTurn() {
    if (!(await confirmAction("Stop this turn?", "What it has done stays done. Other turns go on.", "Stop turn"))) return;
    await api("POST", "turns/stop", { id: turn.id });
    toast("The turn is stopping.");
  }
  return el(".spread",
    el("div", renderName(turn.requester), " in ", renderThreadLink(turn.channel, turn.thread), turn.agent && ` with ${turn.agent}`, el("span.muted", " · ", el("span.age", { "data-since": turn.since })), " ", el("span.tool", { "data-turn": turn.id })),
    button("Stop turn", stopTurn, ".danger"));
}

export function createTurnList() {
  const list = el(".stack");
  const [node, show] = [card("Running turns", list), createListRenderer(list, (turn) => turn.id, renderTurn)];
  node.hidden = true;
  return {
    node,
    async refresh() {
      const turns = await get("turns");
      node.hidden = !turns.length;
      show(turns);
      for (const age of list.querySelectorAll(".age")) fill(age, formatAge(age.dataset.since));
      for (const tool of list.querySelectorAll(".tool")) {
        const turn = turns.find(({ id }) => id === tool.dataset.turn);
        fill(tool, turn.tool && badge(turn.awaitsApproval ? `${turn.tool} awaits approval` : `Using ${turn.tool}`, turn.awaitsApproval && "warn"));
      }
    },
  };
}
