package ops

import "github.com/postern/postern"

func buildOperations() []Operation {
	return []Operation{
		newOperation("GET descriptor", Read, "Say what this is, who is calling, and which operations there are", (*Service).getDescriptor),
		newOperation("GET status", Read, "Show health, without a call to Slack", (*Service).getStatus),
		newOperation("POST checks", Admin, "Run the doctor's checks, which call Slack and start the agent", (*Service).runChecks),
		newOperation("POST start", Admin, "Connect to Slack and start the agent", (*Service).startConnection),
		newOperation("POST stop", Admin, "Disconnect and stop the agent; the API stays up", (*Service).stopConnection),
		newOperation("GET restore", Read, "Say whether a restore waits for confirmation, and who would be admitted", (*Service).getRestore),
		newOperation("POST restore/confirm", Admin, "Confirm who is admitted after a restore", (*Service).confirmRestore),
		newOperation("POST journal/accept-loss", Admin, "Accept that part of the journal is lost, in the caller's name", (*Service).acceptJournalLoss),

		newOperation("GET setup", Admin, "Say which steps of the set-up are done", (*Service).getSetupProgress),
		newOperation("POST setup/manifest", Admin, "Return the link at which Slack offers to make the app", (*Service).getManifestLink),
		newOperation("PUT setup/tokens", Admin, "Store Slack's tokens, once Slack has accepted them", (*Service).setTokens),
		newOperation("PUT setup/owner", Admin, "Name the first owner", (*Service).setOwner),
		newOperation("GET updates", Read, "Say which release runs, and how the last update went", (*Service).getUpdateState),
		newOperation("POST updates/check", Admin, "Ask for the newest signed release", (*Service).checkUpdate),
		newOperation("POST updates", Admin, "Begin to install it, if it is newer", (*Service).startUpdate),

		newOperation("GET config", Admin, "Read settings.json and its revision", (*Service).getConfig),
		newOperation("PUT config", Admin, "Replace settings.json, unless it has changed since that revision", (*Service).setConfig),
		newOperation("GET config/keys", Admin, "List the keys of settings.json, by section", (*Service).listConfigKeys),
		newOperation("GET secrets", Admin, "Name the stored secrets; their values are never returned", (*Service).listSecrets),
		newOperation("PUT secrets/{name}", Admin, "Store a secret for the agent's secret_env", (*Service).setSecret),
		newOperation("DELETE secrets/{name}", Admin, "Remove a secret", (*Service).removeSecret),
		newOperation("GET credentials", Admin, "List the credentials and the browsers' sessions", (*Service).listCredentials),
		newOperation("POST credentials", Local, "Make a named credential; its token is shown once", (*Service).createCredential),
		newOperation("DELETE credentials/{name}", Admin, "Revoke a credential, and end the sessions of that name", (*Service).revokeCredential),

		newOperation("GET activity", Read, "Read meaningful events, newest first", (*Service).getActivity),
		newOperation("GET stats", Read, "Count turns, their duration and decisions, for each of the last 24 hours", (*Service).getStats),
		newOperation("GET usage", Read, "Sum the reported tokens and cost, by user, channel, agent, schedule or day", (*Service).getUsage),
		newOperation("GET threads", Read, "List threads by their latest event, newest first", (*Service).listThreads),
		newOperation("GET threads/{channel}/{ts}", Read, "Read a thread's timeline, oldest first", (*Service).getTimeline),
		newOperation("GET names", Read, "Ask Slack for the names of people and channels", (*Service).resolveNames),

		newOperation("GET turns", Read, "List the running turns", (*Service).listTurns),
		newOperation("POST turns/stop", Admin, "Stop one, in the caller's name", (*Service).stopTurn),
		newOperation("GET approvals", Read, "List the open requests for approval", (*Service).listApprovals),
		newOperation("POST approvals/{code}/decision", Admin, "Allow or deny one, in the caller's name", (*Service).decideApproval),
		newOperation("GET questions", Admin, "List the private questions that wait in this process", (*Service).listQuestions),
		newOperation("POST questions/{id}/decision", Admin, "Answer or decline one, in the caller's name", (*Service).answerQuestion),
		newOperation("GET outbox", Read, "List undelivered messages and quarantined turns", (*Service).listUndelivered),
		newOperation("POST outbox/retry", Admin, "Send or run one again; an uncertain message that did land will show twice", (*Service).retryItem),
		newOperation("POST outbox/drop", Admin, "Give one up", (*Service).dropItem),
		newOperation("POST posts", Admin, "Post in a channel of postTo, under a rule, a grant or an approval", (*Service).postMessage),

		newOperation("GET schedules", Admin, "List scheduled jobs by name, 200 at a time unless a limit is given", (*Service).listJobs),
		newOperation("POST schedules", Admin, "Add a job, in the caller's name", (*Service).addJob),
		newJobOperation("POST schedules/{name}/run", "Queue one additional run now", postern.Schedules.Run),
		newJobOperation("POST schedules/{name}/pause", "Prevent further runs", postern.Schedules.Pause),
		newJobOperation("POST schedules/{name}/resume", "Continue from the next due time", postern.Schedules.Resume),
		newJobOperation("DELETE schedules/{name}", "Remove a job", postern.Schedules.Remove),

		newOperation("GET access", Admin, "Read access.json and its revision", (*Service).getAccess),
		newOperation("POST access/edit", Admin, "Add or remove a person or a channel in a draft; nothing is saved", (*Service).editAccess),
		newOperation("POST access/check", Admin, "Check a draft, look up its new ids in Slack, and replay the last week's decisions", (*Service).checkAccess),
		newOperation("PUT access", Admin, "Replace access.json, unless it has changed since that revision", (*Service).setAccess),
		newOperation("GET policy", Read, "List the rules in force, and their faults", (*Service).getPolicy),
		newOperation("POST policy/explain", Read, "Say what the policy would decide on a call, and why", (*Service).explainAction),

		newOperation("GET views", Read, "Read the page that consoles were last asked to show", (*Service).currentView),
		newOperation("POST views", Admin, "Have every open console show a page", (*Service).showView),
	}
}
