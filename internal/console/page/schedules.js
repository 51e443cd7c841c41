// Scheduled jobs: one page of them, and the form that adds one.
import { api, findUserID, get, renderName } from "./api.js";
import { badge, button, capitalize, card, confirmAction, count, createListRenderer, createRenderer, el, empty, form, input, renderField, submit, time, toast } from "./dom.js";

const pageSize = 50;

function renderJob(job) {
  const applyOperation = (operation, result) => () => api("POST", `schedules/${job.name}/${operation}`).then(() => toast(result));
  async function removeJob() {
    if (!(await confirmAction(`Remove ${job.name}?`, "This cannot be undone.", "Remove"))) return;
    await api("DELETE", `schedules/${job.name}`);
    toast("Removed.");
  }
  return el("article.card",
    el(".spread", el("h2", job.name), job.pauseReason ? badge(capitalize(job.pauseReason), "warn") : job.nextRuns.length > 0 && el("span.muted", "Next run: ", time(job.nextRuns[0]))),
    el("pre", job.prompt),
    job.lastError && el("p.prose.notice.bad", `${count(job.failureCount, "failure")} in a row: ${job.lastError}`),
    el("p.muted", job.cron ? [el("code", job.cron), ` ${job.zone}`] : "Once", " · for ", renderName(job.user), " in ", renderName(job.channel), job.agent && ` · ${job.agent}`),
    el(".actions", button("Run now", applyOperation("run", "A run is queued.")),
      job.pauseReason ? button("Resume", applyOperation("resume", "Resumed."), ".primary") : button("Pause", applyOperation("pause", "Paused.")),
      button("Remove", removeJob, ".danger")));
}

async function addJob(data, node) {
  const fields = Object.fromEntries(data);
  await api("POST", "schedules", { ...fields, user: findUserID(fields.user) });
  node.reset();
  toast("Added.");
}

export function schedules(after) {
  const [list, footer] = [el(".cards"), el("div")];
  const showJobs = createListRenderer(list, JSON.stringify, renderJob);
  const showFooter = createRenderer(footer, ({ isEmpty, lastName }) =>
    [isEmpty && el(".card", empty("No job is scheduled.")), lastName && el("a.button", { href: `#schedules/${lastName}` }, "Next page")]);
  const addForm = form(addJob,
    renderField("Name", input("name", { required: true })),
    renderField("Prompt", el("textarea", { name: "prompt", required: true, rows: 3 })),
    renderField("Cron expression", input("cron", { placeholder: "0 9 * * mon-fri" })),
    renderField("Or a single time", input("at", { type: "datetime-local" })),
    renderField("Zone", input("zone", { required: true, defaultValue: Intl.DateTimeFormat().resolvedOptions().timeZone })),
    renderField("Channel", input("channel", { required: true }), "The id of a channel in postTo."),
    renderField("User", input("user", { required: true }), "The job runs with this person's rights."),
    renderField("Agent", input("agent"), "Empty means the channel's default."),
    el(".actions", submit("Add job")));
  return {
    node: [list, footer, card("Add a job", addForm)],
    async refresh() {
      const jobs = await get("schedules", { after, limit: pageSize + 1 });
      showJobs(jobs.slice(0, pageSize));
      showFooter({ isEmpty: !jobs.length, lastName: jobs.length > pageSize && jobs[pageSize - 1].name });
    },
  };
}
