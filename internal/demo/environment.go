// Package demo runs the real pipeline on the built-in Slack: as a story, at a
// prompt, or behind a web page.
package demo

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/sandbox"
	"github.com/postern/postern/slackio/slacksim"
	"github.com/postern/postern/store/sqlite"
)

const (
	channel     = "C0OPS"
	owner       = "U0OWNER"
	member      = "U0MEMBER"
	unknownUser = "U0STRANGER"
)

var names = map[string]string{owner: "owner", member: "member", unknownUser: "stranger", slacksim.BotUser: "postern"}

const access = `{
  "allowFrom": ["U0OWNER"],
  "channels": {"C0OPS": {"requireMention": true, "allowFrom": ["U0OWNER", "U0MEMBER"], "adminCommands": {"allowFrom": ["U0OWNER"]}}},
  "policy": [{"id": "harmless", "effect": "auto_approve", "match": {"command": ["ls", "pwd", "git status", "git commit *", "cat notes.txt"]}}]
}`

// An Environment is a bridge that runs on a simulated Slack and a temporary home.
type Environment struct {
	slack   *slacksim.Server
	bridge  *postern.Bridge
	project string
	hasGit  bool // project is a repository
}

// Config selects the demo's agent.
type Config struct {
	// Agent is an ACP agent's command.
	Agent []string
	// Own is true for the user's own agent, which runs in the current directory instead of a temporary one.
	Own bool
	// AgentView gives the simulated app Slack's agent interface.
	AgentView bool
	Logger    *slog.Logger
}

// Run creates an Environment, calls play, and removes the Environment.
func Run(ctx context.Context, cfg Config, play func(context.Context, *Environment) error) (err error) {
	_ = os.Unsetenv(home.WorkspaceRootVariable) // so that the clones are removed with the home
	scratch, err := os.MkdirTemp("", "postern-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	s := &Environment{project: filepath.Join(scratch, "project")}
	dir := filepath.Join(scratch, "home")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Mkdir(s.project, 0o700),
		os.WriteFile(filepath.Join(dir, home.Access), []byte(access), 0o600),
		os.WriteFile(filepath.Join(s.project, sourceFile), []byte(sourceText), 0o600),
		os.WriteFile(filepath.Join(s.project, logFile), []byte("nothing of value"), 0o600),
		os.WriteFile(filepath.Join(s.project, notesFile), []byte("the bot's token is "+slacksim.BotToken), 0o600)); err != nil {
		return err
	}
	if _, missing := exec.LookPath("git"); missing == nil && !cfg.Own {
		if s.hasGit, err = true, initRepository(ctx, s.project); err != nil {
			return err
		}
	}
	if s.slack, err = slacksim.Start(slacksim.Config{AgentView: cfg.AgentView}); err != nil {
		return err
	}
	defer s.slack.Close()
	for _, id := range []string{owner, member, unknownUser} {
		s.slack.AddUser(slacksim.User{ID: id, Name: names[id]})
	}
	s.slack.AddChannel(slacksim.Channel{ID: channel, Name: "ops", Members: []string{owner, member, unknownUser}})

	// Set explicitly, so that POSTERN_DATABASE_URL cannot point the demo at a real database.
	db, err := sqlite.Open(ctx, filepath.Join(dir, home.Database))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	agent := acpchan.Config{Command: cfg.Agent}
	if cfg.Own {
		agent.Workspace = "shared" // a private clone would be lost with the temporary home
	}
	settings := postern.Settings{Sandbox: postern.SandboxSettings{Mode: "off"}}
	if !cfg.Own {
		agent.Dir = s.project
	} else if err := sandbox.Check(ctx, sandbox.Profile{}, dir); err != nil { // the demo needs no set-up
		cfg.Logger.Warn("the agent runs without a sandbox", "reason", err)
	} else {
		settings.Sandbox.Mode = ""
	}
	if s.bridge, err = postern.Open(ctx, dir, acpchan.New(agent), postern.WithEnv(s.slack.Env()...), postern.WithStore(db), postern.WithSettings(settings), postern.WithLogger(cfg.Logger)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.bridge.Close()) }()

	ctx, end := context.WithCancel(ctx)
	defer end()
	ran := make(chan error, 1)
	go func() { ran <- s.bridge.Run(ctx); end() }()
	if err = s.slack.WaitConnected(ctx); err == nil {
		err = play(ctx, s)
	}
	if ctx.Err() != nil {
		err = nil // the bridge says why, or the user ended it
	}
	end()
	return errors.Join(err, <-ran)
}

// waitUntilIdle waits until the bridge has no work left, except waiting for an approval.
func (s *Environment) waitUntilIdle(ctx context.Context) error {
	for {
		unacked := s.slack.Unacked()
		status, err := s.bridge.Status(ctx)
		if err != nil {
			return err
		}
		working := status.Inbox[outbox.Pending]+status.Inbox[outbox.Active] > 0 && status.Approvals == 0
		if !working && unacked+status.Outbox[outbox.Pending]+status.Outbox[outbox.Active] == 0 {
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// expandMentions turns "@postern" into a mention.
func expandMentions(text string) string {
	return strings.ReplaceAll(text, "@postern", slacksim.Mention)
}

// formatMessage renders a message as Slack shows it.
func formatMessage(m slacksim.Message) string {
	pairs := []string{"&lt;", "<", "&gt;", ">", "&amp;", "&"}
	for id, name := range names {
		pairs = append(pairs, "<@"+id+">", "@"+name)
	}
	text := strings.NewReplacer(pairs...).Replace(m.Body())
	for _, file := range m.Files {
		text += "\n(file " + file.Name + ")"
	}
	return strings.TrimSpace(text)
}
