// Package postern puts an agent into Slack behind a gate, a policy and a signed
// journal.
//
// [Open] creates a [Bridge] from a home directory and an [Agent], and
// [Bridge.Run] serves it. Each message that the gate admits becomes a [Turn] in
// a [Thread], through which the agent replies and requests authorization. The
// agent holds no Slack client and no token.
//
// For every agent, a Bridge guarantees:
//
//   - Only text from admitted senders reaches the agent.
//   - A message is stored before it is acknowledged to Slack, and is handled once.
//   - A decision is sealed in the journal before it takes effect, and a call
//     that returns an error has no effect.
//   - A reply appears once and in order, across crashes and Slack's faults.
//   - An interrupted turn runs again only if it had no side effect.
//   - An approval covers one exact action, and is consumed once.
//   - Declared secrets and well-known token formats are redacted.
//
// Package slackio/slacksim simulates Slack for an agent's tests.
package postern
