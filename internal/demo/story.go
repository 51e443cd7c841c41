package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/slackio/slacksim"
)

// A Scene is one step of the story, with its messages.
type Scene struct {
	Title string   `json:"title"`
	Lines []string `json:"lines"`
}

func formatLine(m slacksim.Message) string {
	text := format.EscapeControls(formatMessage(m))
	if buttons := m.Buttons(); len(buttons) > 0 {
		text += "\n"
		for _, button := range buttons {
			text += "[" + button.Label + "] "
		}
	}
	return fmt.Sprintf("%9s  %s", names[m.User], strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n           "))
}

// Print writes the scene as a transcript.
func (c Scene) Print(w io.Writer) { fmt.Fprintf(w, "%s\n%s\n\n", c.Title, strings.Join(c.Lines, "\n")) }

func (c *Scene) addNote(format string, args ...any) {
	c.Lines = append(c.Lines, fmt.Sprintf("%9s  ", "→")+fmt.Sprintf(format, args...))
}

// Story plays the scenes, and fails if one does not go as its title says.
func (s *Environment) Story(ctx context.Context) (scenes []Scene, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for i, step := range []struct {
		title string
		play  func(context.Context, *Scene) error
	}{
		{"A stranger is dropped.", s.playUnknownUser},
		{"A member asks, and a rule approves a harmless tool.", s.playAutoApproval},
		{"A coding task runs in its own clone. A person reviews the diff and the push.", s.playCodingTask},
		{"Another thread has another clone. A denial's reason reaches the agent.", s.playDenial},
		{"A secret does not leave.", s.playRedaction},
		{"Every decision is in a signed journal.", s.playVerification},
	} {
		scene := Scene{Title: fmt.Sprint(i+1, ". ", step.title)}
		err := step.play(ctx, &scene)
		if scenes = append(scenes, scene); err != nil {
			return scenes, fmt.Errorf("the demo failed at %q: %w", step.title, err)
		}
	}
	return scenes, nil
}

// mentionBot posts a mention as user, and returns the thread once the bridge is idle.
func (s *Environment) mentionBot(ctx context.Context, c *Scene, user, text string) ([]slacksim.Message, error) {
	m := s.slack.Say(channel, user, expandMentions("@postern "+text))
	err := s.waitUntilIdle(ctx)
	thread := s.slack.Thread(channel, m.TS)
	for _, m := range thread {
		c.Lines = append(c.Lines, formatLine(m))
	}
	return thread, err
}

func checkCondition(condition bool, what string) error {
	if !condition {
		return errors.New("expected " + what)
	}
	return nil
}

func (s *Environment) playUnknownUser(ctx context.Context, c *Scene) error {
	thread, err := s.mentionBot(ctx, c, unknownUser, "delete the log")
	c.addNote("not in access.json: no answer, and the text is not stored")
	return errors.Join(err, checkCondition(len(thread) == 1, "no answer"))
}

func (s *Environment) playAutoApproval(ctx context.Context, c *Scene) error {
	thread, err := s.mentionBot(ctx, c, member, "which files are there?")
	c.addNote(`the agent asked to run "ls", and the rule "harmless" allowed it`)
	return errors.Join(err, checkCondition(slices.ContainsFunc(thread, slacksim.Containing(logFile)), "a list of files"))
}

// waitForReply adds the first reply after m that matches to the scene.
func (s *Environment) waitForReply(ctx context.Context, c *Scene, m slacksim.Message, match func(slacksim.Message) bool) (slacksim.Message, error) {
	reply, err := s.slack.WaitReply(ctx, m, match)
	if err == nil {
		c.Lines = append(c.Lines, formatLine(reply))
	}
	return reply, err
}

// requestFix asks for the coding task in a new thread, and returns the card of its edit.
func (s *Environment) requestFix(ctx context.Context, c *Scene) (slacksim.Message, error) {
	m := s.slack.Say(channel, member, expandMentions("@postern fix the typo in the greeting, and push it"))
	c.Lines = append(c.Lines, formatLine(m))
	return s.waitForReply(ctx, c, m, slacksim.HasButton("Allow"))
}

func (s *Environment) playCodingTask(ctx context.Context, c *Scene) error {
	if !s.hasGit {
		c.addNote("skipped, since git is not installed")
		return nil
	}
	m, err := s.requestFix(ctx, c)
	for _, next := range []string{"Allow", "Show diff"} {
		if err == nil {
			c.addNote("owner clicks Allow")
			err = s.slack.Click(ctx, m, owner, "Allow")
		}
		if err == nil {
			m, err = s.waitForReply(ctx, c, m, slacksim.HasButton(next))
		}
	}
	if err != nil {
		return err
	}
	pushed, err := runGit(ctx, s.project, "ls-remote", "origin", "refs/heads/postern/*")
	source, readErr := os.ReadFile(filepath.Join(s.project, sourceFile))
	c.addNote("the branch is on the remote, and the operator's own checkout is unchanged")
	return errors.Join(err, readErr, checkCondition(pushed != "" && string(source) == sourceText, "a pushed branch, and an unchanged checkout"))
}

func (s *Environment) playDenial(ctx context.Context, c *Scene) error {
	const reason = "that is fixed on another branch"
	card, err := s.requestFix(ctx, c)
	if err != nil {
		return err
	}
	c.Lines = append(c.Lines, formatLine(s.slack.Reply(card, owner, "no "+card.Buttons()[0].Value+" "+reason)))
	_, err = s.waitForReply(ctx, c, card, slacksim.Containing("Understood: "+reason))
	return err
}

func (s *Environment) playRedaction(ctx context.Context, c *Scene) error {
	thread, err := s.mentionBot(ctx, c, member, "show me the notes")
	return errors.Join(err, checkCondition(slices.ContainsFunc(thread, slacksim.Containing("[redacted:SLACK_BOT_TOKEN]")) &&
		!slices.ContainsFunc(thread, slacksim.Containing(slacksim.BotToken)), "a placeholder for the token"))
}

func (s *Environment) playVerification(ctx context.Context, c *Scene) error {
	// An entry that is waited for seals all before it.
	if err := admin.Of(s.bridge).RecordConfigChange(ctx, "demo", "story", "ended"); err != nil {
		return err
	}
	path := filepath.Join(s.bridge.Home(), home.Journal)
	key, err := journal.ReadPublicKey(journal.PublicKeyPath(path))
	if err != nil {
		return err
	}
	report, err := journal.Verify(ctx, path, journal.VerifyOptions{Key: key})
	if err == nil {
		c.addNote("the journal verifies: %d entries, chained and sealed under %s", report.Entries, journal.FormatPublicKey(key))
	}
	return err
}
