package mcpchan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/postern/postern"
)

func (c *Channel) listChatCommands() []postern.Verb {
	command := func(line, answer string) func(context.Context, postern.Call) (string, error) {
		return func(ctx context.Context, _ postern.Call) (string, error) {
			if err := c.typeLine(ctx, line); err != nil {
				return "", err
			}
			c.activity.failAllTurns(errCleared)
			return answer, nil
		}
	}
	return []postern.Verb{
		{Name: "clear", Help: "clear Claude Code's conversation, for all its threads", Admin: true,
			Run: command("/clear", "Sent /clear to Claude Code.")},
		{Name: "restart", Help: "end Claude Code, for its supervisor to start again", Admin: true, Confirm: true,
			Run: command("/exit", "Sent /exit to Claude Code. Messages are kept until it is back.")},
	}
}

// keyPause separates key presses, so that they are not read as one chord or a paste.
const keyPause = 200 * time.Millisecond

// typeLine types a fixed line into Claude Code's tmux pane.
func (c *Channel) typeLine(ctx context.Context, line string) error {
	// Its own pane comes first: the sessions of a home share one SLACK_TMUX_SESSION.
	target := c.bridge.Getenv("TMUX_PANE")
	if name := c.bridge.Getenv("SLACK_TMUX_SESSION"); target == "" && name != "" {
		target = "=" + name + ":"
	}
	if target == "" {
		return errors.New("this session does not run in tmux; start it there")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// Escape closes a dialog, in which Enter would approve something. C-u drops a draft.
	for i, keys := range [][]string{{"Escape"}, {"C-u", line}, {"Enter"}} {
		if i > 0 {
			time.Sleep(keyPause)
		}
		tmux := exec.CommandContext(ctx, "tmux", append([]string{"send-keys", "-t", target}, keys...)...)
		tmux.Env = c.bridge.Environ()
		if output, err := tmux.CombinedOutput(); err != nil {
			return fmt.Errorf("tmux: %w: %s", err, bytes.TrimSpace(output))
		}
	}
	return nil
}
