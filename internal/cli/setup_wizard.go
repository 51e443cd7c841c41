package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"
	"github.com/postern/postern/slackio"
)

// A wizard is one run of setup.
type wizard struct {
	setupOptions
	setupReport
	cmd      *cobra.Command
	env      *globalFlags
	terminal *terminal // nil if nothing may be asked

	// What the home holds, read again before each step.
	dir    home.Dir
	access *gate.Access
	rules  []policy.Rule
	acp    acpchan.Config
	agents map[string]acpchan.Config // nil unless settings.json lists "agents"

	first    bool // the home had no owner
	created  bool // this run made the app
	iconSet  bool
	apps     *slackio.Apps
	slack    *slackio.Client
	identity slackio.Identity
}

// errActionRequired ends a run at a step that only the user can perform.
var errActionRequired = errors.New("something is left to do")

func (w *wizard) runSteps(ctx context.Context) error {
	if err := w.reloadHome(); err != nil {
		return err
	}
	w.Home, w.first = w.dir.Path(), w.access.Owner() == ""
	for _, step := range []func(context.Context) error{w.loadConfigToken, w.adoptPeerHome, w.chooseAgent, w.createApp, w.setIcon,
		w.connectSlack, w.addScopes, w.choosePolicy, w.addOwner, w.chooseChannel, w.openChannels, w.checkAgent, w.notifyOwner} {
		err := step(ctx)
		if err == nil {
			err = w.reloadHome()
		}
		if errors.Is(err, errActionRequired) {
			break
		} else if err != nil && ctx.Err() != nil {
			return errInterrupted
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (w *wizard) reloadHome() (err error) {
	if w.dir, err = w.env.findHome(); err != nil {
		return err
	}
	access, p, err := setup.Rules(w.dir)
	if err != nil {
		return err
	}
	w.access, w.rules = access, p.Rules()
	if _, err = setup.ReadSettings(w.dir); err == nil {
		w.acp, err = acpchan.LoadSettings(w.dir.Path())
	}
	if err == nil {
		w.agents, err = acpchan.LoadAgents(w.dir.Path())
	}
	return err
}

func (w *wizard) printLine(template string, args ...any) {
	fmt.Fprintln(w.cmd.ErrOrStderr(), format.EscapeControls(fmt.Sprintf(template, args...)))
}

func (w *wizard) recordDone(format string, args ...any) {
	w.printLine(format, args...)
	w.Done = append(w.Done, fmt.Sprintf(format, args...))
}

func (w *wizard) recordToDo(format string, args ...any) error {
	w.ToDo = append(w.ToDo, fmt.Sprintf(format, args...))
	return errActionRequired
}

// shouldPrompt reports whether to prompt for values that no flag has set.
func (w *wizard) shouldPrompt() bool { return w.terminal != nil && w.first }

func (w *wizard) adoptPeerHome(ctx context.Context) error {
	_, absent := os.Stat(w.dir.Path(home.Access))
	if found := setup.FindPeerDirectory(); w.from == "" && found != "" && w.shouldPrompt() && absent != nil && w.dir.Getenv(setup.BotToken)+w.botFile+w.configFile == "" {
		choice, err := w.terminal.promptChoice(ctx, "claude-code-slack-channel has a Slack app and rules in "+format.EscapeControls(found)+".", "Adopt them", "Start afresh")
		if err != nil || choice != 0 {
			return err
		}
		w.from = found
	}
	if w.from == "" {
		return nil
	}
	if err := setup.Adopt(w.dir, w.from); err != nil {
		return err
	}
	w.recordDone("Adopted %s. Stop claude-code-slack-channel, or it takes a share of the messages.", w.from)
	return nil
}

func (w *wizard) chooseAgent(ctx context.Context) error {
	if found := setup.Agents(); len(found) > 0 && len(w.agent)+len(w.acp.Command)+len(w.agents) == 0 && w.from == "" && w.shouldPrompt() {
		var names []string
		for _, a := range found {
			names = append(names, a.Name)
		}
		choice, err := w.terminal.promptChoice(ctx, "Which agent shall answer in Slack?", append(names, "Another, later")...)
		if err != nil {
			return err
		}
		if choice < len(found) {
			if w.agent = found[choice].Command; w.agent == nil {
				w.Start = "postern claude"
			}
		}
	}
	if w.from != "" {
		w.Start = "postern claude"
	}
	if len(w.agent)+len(w.acp.Command)+len(w.agents) > 0 {
		w.Start = "postern acp"
	}
	if len(w.agent) > 0 && len(w.acp.Command) == 0 && w.acp.Dir == "" {
		w.cwd = cmp.Or(w.cwd, ".")
	}
	if err := setup.SaveAgent(w.dir, w.agent, w.cwd); err != nil {
		return err
	}
	if len(w.agent) > 0 && len(w.acp.Command) == 0 {
		w.recordDone("The agent is %s.", w.agent[0])
	}
	if dir, err := filepath.Abs(w.cwd); err == nil && w.cwd != "" && setup.ContainsUserHome(dir) {
		w.printLine("Note: the working directory %s contains your home, which the agent may not see. Name a project with: postern setup --cwd DIR", dir)
	}
	return nil
}

func (w *wizard) choosePolicy(ctx context.Context) error {
	isSandboxed, err := w.checkSandbox(ctx)
	if err != nil {
		return err
	}
	if w.policy == "" && len(w.rules) == 0 && w.first && !strings.EqualFold(w.dir.Getenv("SLACK_ACCESS_MODE"), "static") {
		names, labels := []string{policy.StarterReadOnly, policy.StarterEdit, noPolicy}, []string{"Read and search in its working directory", "Also change the files there", "Nothing"}
		if isSandboxed {
			names = []string{policy.StarterSandbox, policy.StarterReadOnly, noPolicy}
			labels = []string{"Work in its directory, with commands in the sandbox; pushing and new hosts ask", "Only read and search there", "Nothing"}
		}
		if w.shouldPrompt() {
			choice, err := w.terminal.promptChoice(ctx, "What may the agent do without asking you?", labels...)
			if err != nil {
				return err
			}
			w.policy = names[choice]
		} else if isSandboxed && w.from == "" {
			w.policy = policy.StarterSandbox
		}
	}
	if w.policy == "" || w.policy == noPolicy {
		return nil
	}
	file, err := openAccessForEdit(w.env)
	if err != nil {
		return err
	}
	added, err := installRules(file, policy.Starter(w.policy))
	if len(added) > 0 && err == nil {
		w.recordDone("Added the starter policy %s.", w.policy)
	}
	return err
}

// checkSandbox reports whether the sandbox is on. If it does not work, the user may turn it off.
func (w *wizard) checkSandbox(ctx context.Context) (enabled bool, err error) {
	enabled, failure := setup.CheckSandbox(ctx, w.dir)
	if !errors.Is(failure, sandbox.ErrUnavailable) {
		return enabled, failure
	}
	choice := 0
	if w.terminal != nil {
		choice, err = w.terminal.promptChoice(ctx, format.EscapeControls(failure.Error()), "Stop, and set up the sandbox first",
			"Go on without a sandbox: each command needs approval, and runs with all your access")
	}
	if err != nil {
		return false, err
	} else if choice == 0 {
		return false, w.recordToDo("Not working yet: %s\nThen run postern setup again.", failure)
	}
	if w.policy == policy.StarterSandbox {
		w.policy = ""
	}
	if err = setup.DisableSandbox(w.dir); err == nil {
		w.recordDone("Turned the sandbox off in settings.json.")
	}
	return false, err
}

func (w *wizard) addOwner(ctx context.Context) error {
	pair := w.pair || w.owner == "" && w.access.Owner() == "" && w.terminal != nil
	if w.Owner = w.access.Owner(); !pair && (w.owner == "" || w.access.IsOwner(w.owner)) {
		if w.Owner == "" {
			return w.recordToDo("Nobody is let in yet. Run postern setup again with --owner USER_ID, or with --pair.")
		}
		return nil
	}
	file, err := openAccessForEdit(w.env)
	switch {
	case err != nil:
	case !pair:
		err = w.slack.CheckPerson(ctx, w.owner)
	case endpoint.Running(w.dir):
		err = errors.New("this home is running, and could get the code in place of setup; stop it first, or use --owner USER_ID")
	default:
		w.owner, err = setup.Pair(ctx, w.slack, func(code string, others int) {
			if others > 0 {
				w.printLine("Another program is connected with this app token. If the code is not heard, stop that one and send it again.")
			}
			w.printLine("To become the owner, send @%s this code in a direct message: %s\n  %sapp_redirect?channel=%s", w.Bot, code, w.identity.URL, w.identity.User)
		})
	}
	if err == nil {
		err = file.Allow(w.owner, "")
	}
	if err == nil {
		w.Owner = w.owner
		w.recordDone("%s (%s) is an owner, and may send DMs and approve.", w.slack.UserName(ctx, w.owner), w.owner)
	}
	return err
}

func (w *wizard) checkAgent(ctx context.Context) error {
	if len(w.acp.Command) == 0 {
		return nil
	}
	return withBridge(w.cmd, w.env, func(b *postern.Bridge) error {
		found, err := acpchan.Check(ctx, b, w.acp)
		if err != nil {
			problem, _ := b.Firewall().Redact(err.Error())
			_ = w.recordToDo("Not working yet: %s\nThen run: postern doctor", problem) // the rest can go on
		}
		for _, warning := range found.Warnings {
			warning, _ = b.Firewall().Redact(warning)
			w.printLine("Note: %s.", warning)
		}
		return nil
	})
}

func (w *wizard) notifyOwner(ctx context.Context) error {
	if len(w.Done) == 0 {
		return nil
	}
	text := "Postern is set up, and you are an owner. Once it is started, write to me here."
	if len(w.ToDo) > 0 {
		text = "You are an owner of this bot. Its set-up is not finished: the terminal says what is left."
	}
	if err := w.slack.SendDM(ctx, w.Owner, text); err != nil {
		return fmt.Errorf("the home is set up, but no message reached its owner: %w", err)
	}
	w.recordDone("Sent the owner a message in Slack.")
	return nil
}
