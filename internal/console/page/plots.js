// Turns, their duration and the policy's decisions, by the hour.
import { get } from "./api.js";
import { createRenderer, el, table } from "./dom.js";

const number = (n) => n.toLocaleString();
const hour = (period) => new Date(period.start).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < 120_000 ? `${Number((ms / 1000).toPrecision(ms < 100_000 ? 2 : 3))} s` : `${Math.round(ms / 60_000)} min`;
}

// A series is its label, its colour, its value in a period and, if that differs, its share of the bar.
const kinds = [
  { title: "Turns", format: number, headline: (day) => number(day.turns),
    series: [["Ended", "accent", (p) => p.turns - p.failed], ["Failed", "bad", (p) => p.failed]] },
  { title: "Turn latency", format: duration, headline: (day) => (day.timed ? duration(day.medianMs) : "–"),
    series: [["Median", "accent", (p) => p.medianMs], ["95th percentile", "soft", (p) => p.p95Ms, (p) => p.p95Ms - p.medianMs]] },
  { title: "Decisions", format: number, headline: (day) => number(day.approved + day.asked + day.denied),
    series: [["Allowed", "accent", (p) => p.approved], ["Asked", "warn", (p) => p.asked], ["Denied", "bad", (p) => p.denied]] },
];

function plot({ title, format, headline, series }, { hours, day, complete }) {
  const shares = (p) => series.map(([, , value, share = value]) => share(p));
  const top = Math.max(...hours.map((p) => shares(p).reduce((a, b) => a + b)));
  const renderDescription = (p) => series.map(([label, , value]) => `${label} ${format(value(p))}`).join(", ");
  const bar = (p) => el(".bar", { title: `${hour(p)}: ${renderDescription(p)}` }, shares(p).map((share, i) => {
    const part = el(`i.${series[i][1]}`);
    part.style.height = `${(100 * share) / top}%`;
    return share > 0 && part;
  }));
  return el("section.card.plot",
    el(".spread", el("h2", title), el("span.muted", complete ? "last 24 h" : "counting…")),
    el(".spread", el("b.headline", headline(day)), el("small.muted", top > 0 && `peak ${format(top)}`)),
    el(".bars", { role: "img", "aria-label": `${title} in the last 24 hours: ${renderDescription(day)}` }, hours.map(bar)),
    el(".spread.axis", el("span", hour(hours[0])), el("span", hour(hours[12])), el("span", "now")),
    el(".legend", series.map(([label, colour]) => el("span", el(`i.${colour}`), label))));
}

export function plots() {
  const [charts, numbers] = [el(".plots"), el("div")];
  const show = createRenderer(charts, (stats) => kinds.map((kind) => plot(kind, stats)));
  const list = createRenderer(numbers, ({ hours }) => table(["Hour", ...kinds.flatMap((kind) => kind.series.map(([label]) => label))],
    hours.toReversed().map((p) => [hour(p), ...kinds.flatMap((kind) => kind.series.map(([, , value]) => kind.format(value(p))))])));
  return {
    node: el("div", charts, el("details.numbers", el("summary", "Show as a table"), el(".card", numbers))),
    async refresh() {
      const until = Date.now() + 1000; // a long journal is counted over several refreshes
      let stats;
      do {
        stats = await get("stats");
        show(stats);
      } while (!stats.complete && Date.now() < until);
      list(stats);
    },
  };
}
