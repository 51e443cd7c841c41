package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/slackio/slacksim"
)

const promptHelp = `Type to the agent as the owner, in one thread of #ops. Also:
  /allow, /deny, /trust   click the open card
  /as member|stranger|owner, /new (thread), /quit, and !help`

// Prompt sends each line of in to the bot, and prints the conversation.
func (s *Environment) Prompt(ctx context.Context, in io.Reader, out io.Writer) error {
	fmt.Fprintln(out, promptHelp)
	shown := map[string]string{}
	defer s.slack.Subscribe(func(c slacksim.Change) {
		m, text := c.Message, formatLine(c.Message)
		if !m.FromBot() || !slices.Contains([]slacksim.Kind{slacksim.Posted, slacksim.Updated, slacksim.Whispered}, c.Kind) || shown[m.TS] == text {
			return
		}
		// Of a stream, only what is new.
		if more, grown := strings.CutPrefix(text, shown[m.TS]); grown && shown[m.TS] != "" {
			fmt.Fprintf(out, "%9s  %s\n", "…", strings.TrimSpace(more))
		} else {
			fmt.Fprintln(out, text)
		}
		shown[m.TS] = text
	})()

	lines := make(chan string)
	go func() { // a read cannot be cancelled, so this ends with the input or the process
		defer close(lines)
		for scanner := bufio.NewScanner(in); scanner.Scan(); {
			lines <- strings.TrimSpace(scanner.Text())
		}
	}()
	user, root := owner, ""
	for {
		var text string
		var more bool
		select {
		case <-ctx.Done():
			return nil
		case text, more = <-lines:
		}
		command, arg, _ := strings.Cut(text, " ")
		label := map[string]string{"/allow": "Allow", "/deny": "Deny", "/trust": "Trust here"}[command]
		switch id := "U0" + strings.ToUpper(arg); {
		case !more:
			return s.waitUntilIdle(ctx)
		case command == "/quit":
			return nil
		case command == "/new":
			root = ""
		case command == "/as" && slices.Contains([]string{owner, member, unknownUser}, id):
			user = id
		case label != "":
			if err := s.clickButton(ctx, user, label); err != nil {
				fmt.Fprintln(out, format.EscapeControls(err.Error()))
			}
		case command == "/as" || command == "/help":
			fmt.Fprintln(out, promptHelp)
		case text != "":
			root = s.postMessage(user, root, "@postern "+text).Root()
		}
	}
}

func (s *Environment) postMessage(user, root, text string) slacksim.Message {
	if root == "" {
		return s.slack.Say(channel, user, expandMentions(text))
	}
	return s.slack.Say(channel, user, expandMentions(text), slacksim.InThread(root))
}

// clickButton clicks the oldest open card, once the agent has had the time to ask.
func (s *Environment) clickButton(ctx context.Context, user, label string) error {
	if err := s.waitUntilIdle(ctx); err != nil {
		return err
	}
	messages := s.slack.Thread(channel, "")
	i := slices.IndexFunc(messages, slacksim.HasButton(label))
	if i < 0 {
		return fmt.Errorf("no card offers %s", label)
	}
	if err := s.slack.Click(ctx, messages[i], user, label); err != nil {
		return err
	}
	if view, isOpen := s.slack.View(user); isOpen { // Deny asks for a reason
		return s.slack.Dismiss(ctx, view)
	}
	return nil
}
