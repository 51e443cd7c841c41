// Tokens and cost, as agents have reported them: by day, and by user, channel, agent or schedule.
import { get, renderName } from "./api.js";
import { card, createRenderer, el, empty, table } from "./dom.js";

const dayCount = 30;
const maxRows = 100;
const dimensions = { user: "User", channel: "Channel", agent: "Agent", schedule: "Schedule" };

const formatDay = (daysAgo) => new Date(Date.now() - daysAgo * 86_400_000).toISOString().slice(0, 10);

function formatCost({ cost, unpricedTokens }) {
  const terms = Object.entries(cost).map(([currency, amount]) => `${amount > 0 && amount < 0.1 ? amount.toPrecision(2) : amount.toFixed(2)} ${currency}`);
  if (terms.length && unpricedTokens) terms.push(`unknown for ${unpricedTokens.toLocaleString()} tokens`);
  return terms.join(" + ") || "unknown";
}

const describeRow = (row) => (row?.turns || row?.tokens ? `${row.tokens.toLocaleString()} tokens, cost ${formatCost(row)}` : "nothing reported");

function renderPlot({ rows, total }) {
  const days = Array.from({ length: dayCount }, (_, index) => formatDay(dayCount - 1 - index));
  const peak = Math.max(1, ...rows.map((row) => row.tokens));
  function renderBar(day) {
    const [row, part] = [rows.find(({ id }) => id === day), el("i.accent")];
    part.style.height = `${(100 * (row?.tokens ?? 0)) / peak}%`;
    return el(".bar", { title: `${day}: ${describeRow(row)}` }, row && part);
  }
  return el("section.card.plot",
    el(".spread", el("h2", "Tokens"), el("span.muted", `last ${dayCount} days, UTC`)),
    el(".spread", el("b.headline", total.tokens.toLocaleString()), el("small.muted", rows.length > 0 && `cost ${formatCost(total)}`)),
    el(".bars", { role: "img", "aria-label": `Usage in the last ${dayCount} days: ${describeRow(total)}` }, days.map(renderBar)),
    el(".spread.axis", el("span", days[0]), el("span", "today")));
}

export function usage(by) {
  if (!Object.hasOwn(dimensions, by)) by = "user";
  const [plot, rowList] = [el("div"), el("div")];
  const showPlot = createRenderer(plot, renderPlot);
  const showRows = createRenderer(rowList, (rows) => (rows.length ? [
    table([dimensions[by], "Turns", "Tokens", "Cost"], rows.slice(0, maxRows).map((row) =>
      [by === "user" || by === "channel" ? renderName(row.id) : row.id, row.turns.toLocaleString(), row.tokens.toLocaleString(), formatCost(row)])),
    rows.length > maxRows && empty(`${rows.length - maxRows} more; postern usage lists all.`),
  ] : empty("No usage was reported.")));
  const links = Object.keys(dimensions).map((name) => el(name === by ? "a.button.primary" : "a.button", { href: `#usage/${name}` }, `By ${name}`));
  let refreshedAt = 0;
  return {
    node: [plot, card(`Last ${dayCount} days`, el(".actions", links), rowList)],
    async refresh() {
      if (Date.now() - refreshedAt < 15_000) return; // a report may read many rows
      const since = formatDay(dayCount - 1);
      showPlot(await get("usage", { by: "day", since }));
      showRows((await get("usage", { by, since })).rows);
      refreshedAt = Date.now();
    },
  };
}
