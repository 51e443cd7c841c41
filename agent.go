package postern

import (
	"context"
	"slices"

	"github.com/postern/postern/internal/commands"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/state"
)

// An Agent answers messages.
type Agent interface {
	// Serve handles one turn. It is called concurrently for different threads,
	// and for one turn of a thread at a time. ctx ends when the turn must stop,
	// with a cause such as [ErrStopped].
	//
	// Returning nil or [ErrDenied] completes the turn. An error that wraps
	// [ErrUnavailable] keeps the message in the inbox, and one that wraps [ErrInterrupted]
	// runs the turn again if that is safe. Any other error, or a panic, quarantines the turn: the thread sees the error and is offered !retry.
	Serve(ctx context.Context, t *Turn) error
}

// AgentFunc adapts a function to [Agent].
type AgentFunc func(ctx context.Context, t *Turn) error

// Serve calls f.
func (f AgentFunc) Serve(ctx context.Context, t *Turn) error { return f(ctx, t) }

// A Service is an Agent with a resource to start and stop, such as a process.
type Service interface {
	Agent
	// Start is called by [Bridge.Run] before the first turn, and its error ends
	// Run. ctx bounds only the start. The returned Profile replaces that of [WithProfile].
	Start(ctx context.Context, b *Bridge) (Profile, error)
	// Close is called by Run after the last turn, if Start succeeded. Its error is logged.
	Close() error
}

// A Profile is what an agent declares about itself. The zero value declares nothing.
type Profile struct {
	// Name binds the home to this agent: Run then fails for an agent with
	// another name, so that none inherits another's conversations. An empty name matches any.
	Name string
	// AsksFirst promises that the agent calls [Thread.Authorize] before every side
	// effect. A turn that is interrupted before any action was allowed then runs
	// again automatically. If false, every interrupted turn is quarantined.
	AsksFirst bool
	// Verbs are the agent's chat commands, in addition to the built-in ones.
	Verbs []Verb

	routed *routedProfiles // of a Router
}

// A Verb is a chat command, which a person types as "!name". It bypasses the
// thread's queue, and runs in the process that serves the thread. A Verb with
// the name of a built-in command runs in addition to that command.
type Verb struct {
	// Name is in lower case, without the "!".
	Name string
	// Help is the command's line in !help.
	Help string
	// Admin restricts the command to a channel's admins, and to owners in their DM.
	Admin bool
	// Confirm requires a nonce, which is sent by DM, as the command's only argument.
	Confirm bool
	// Run returns plain text to post in the thread, or "" for none. An error or
	// a panic is reported in the thread.
	Run func(ctx context.Context, c Call) (string, error)
}

// A Call is one use of a [Verb].
type Call struct {
	*Thread
	// Args is the text after the command's name. It is empty if Verb.Confirm is set.
	Args string
	// Admin reports whether the caller may run admin commands in this conversation.
	Admin bool
}

// A Turn is one admitted message in its [Thread].
type Turn struct {
	*Thread
	// ID is the turn's id in the journal.
	ID string
	// TS is the message's timestamp in Slack. It is empty if Scheduled, Firing or Interaction is set.
	TS string
	// Text is what the sender wrote, without a leading mention of the bot.
	Text string
	// Quotes are the forwarded messages that passed the gate.
	Quotes []Quote
	// Files are the attachments of the message and of its Quotes, for [Thread.Download].
	Files []File
	// Omitted describes content that the sender sees and the agent does not, such as "1 link preview".
	Omitted []string
	// FromBot reports whether a listed bot or an alert source sent the message.
	FromBot bool
	// Scheduled reports whether the turn is the agent's own [Thread.FollowUp].
	Scheduled bool
	// Firing is set if the turn is a run of a [Job]. Its thread is opened by the first reply.
	Firing *Firing
	// Interaction is set in the turns of a [Handler], and nil in those of the agent.
	Interaction *Interaction
	// IsRetry reports whether an earlier run on this message was interrupted,
	// failed or was superseded by an edit. This run's replies replace that run's.
	IsRetry bool
	// PriorActions summarizes the actions that earlier runs were allowed to perform.
	PriorActions []string
	// PendingAction names the action that an earlier turn on this message did not get approved in time, or is "".
	// The turn should request it again, and continue from there.
	PendingAction string
	// IsSwitched reports whether another agent of a [Router] served the thread's previous turn.
	// [Thread.History] has the messages posted since then.
	IsSwitched bool
	// Instructions are the channel's entry in Settings.ChannelInstructions, or "".
	Instructions string
}

// Steer passes the requester's later messages to this turn, until stop is called or the turn ends. accept gets each
// one's text, in order. If it returns nil the message gets no turn of its own, and a later run of this turn has it at the
// end of Text. After an error it stays in the queue, as do messages from others and messages with attachments.
// stop waits for a running call of accept.
func (t *Turn) Steer(accept func(ctx context.Context, text string) error) (stop func()) {
	run := t.handle.ActiveRun()
	if run == nil {
		return func() {}
	}
	run.StartSteering(func(ctx context.Context, text string) error {
		return accept(ctx, t.bridge.slack.NameMentions(ctx, text))
	})
	return run.StopSteering
}

// serveTurn calls the agent for one run.
func (b *Bridge) serveTurn(run *executor.Run) error {
	agent, turn := b.newTurn(run)
	return agent.Serve(run.Context(), turn)
}

// newTurn returns the agent that serves run, and its input.
func (b *Bridge) newTurn(run *executor.Run) (Agent, *Turn) {
	message := run.Message()
	return b.findAgent(message.Interaction), &Turn{
		Thread: b.wrapThread(run.Thread()), ID: message.Address.Turn, TS: message.TS,
		Text: b.slack.NameMentions(run.Context(), message.Text), Quotes: convertQuotes(message.Quotes),
		Files: b.slack.ResolveFiles(run.Context(), message.Files), Omitted: b.intake.ReportOmissions(run.Context(), message),
		FromBot: message.Sender.Bot != "", Scheduled: message.IsFollowUp(), Firing: convertFiring(message), Interaction: convertInteraction(message.Interaction), IsRetry: run.IsRetry(), PriorActions: run.ListPriorActions(), PendingAction: message.PendingAction,
		IsSwitched: run.IsSwitched(), Instructions: b.settings.ChannelInstructions[message.Address.Channel],
	}
}

// AddCommands adds chat commands of the program's own, whichever agent the
// bridge serves. Call it before [Bridge.Run].
func (b *Bridge) AddCommands(verbs ...Verb) {
	b.options.verbs = append(b.options.verbs, verbs...)
	b.setProfile(b.options.profile)
}

func (b *Bridge) setProfile(profile Profile) {
	var custom []commands.Command
	if profile.routed != nil {
		custom = append(custom, commands.Command{Name: "agent", Help: "[name]: list the agents here, or choose one for this thread", Run: b.routes.RunCommand})
	}
	for _, verb := range slices.Concat(b.options.verbs, profile.Verbs) {
		custom = append(custom, commands.Command{Name: verb.Name, Help: verb.Help, IsAdmin: verb.Admin, NeedsNonce: verb.Confirm,
			Run: func(ctx context.Context, call state.CommandCall) (string, error) {
				thread, err := b.executor.OpenThread(ctx, call.Address, call.Sender, call.Session)
				if err != nil {
					return "", err
				}
				return verb.Run(ctx, Call{Thread: b.wrapThread(thread), Args: call.Args, Admin: call.IsAdmin})
			}})
	}
	b.commands.SetCustomCommands(custom)
	b.profile.Store(&profile)
}
