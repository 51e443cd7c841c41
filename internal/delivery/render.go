package delivery

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/slackio"
)

const (
	// MaxTextBytes is the size limit of a reply's text and blocks.
	MaxTextBytes = 2 << 20
	// maxFallbackRunes bounds the notification text of a message with blocks.
	maxFallbackRunes = 700
)

var (
	// ErrTooLarge is wrapped by every error about a size limit.
	ErrTooLarge = errors.New("too large")
	// ErrTextTooLarge means that a text exceeds MaxTextBytes.
	ErrTextTooLarge = fmt.Errorf("the text is %w: the limit is %d MiB; send it as a file", ErrTooLarge, MaxTextBytes>>20)
	// ErrNoText means that a text is empty or white space.
	ErrNoText = errors.New("there is nothing to send; give a text")
)

// RenderText redacts an agent's Markdown and blocks, and fits them to Slack's
// limits. It also returns the names of the redacted secrets.
func (s *Service) RenderText(channel, text string, blocks json.RawMessage) (parts []slackio.Part, redacted []string, err error) {
	if len(text)+len(blocks) > MaxTextBytes {
		return nil, nil, ErrTextTooLarge
	}
	text, redacted = s.Firewall.Redact(text)
	if len(blocks) == 0 {
		for _, chunk := range s.SplitText(channel, text) {
			parts = append(parts, slackio.Part{Markdown: chunk})
		}
		return parts, redacted, nil
	}
	if blocks, err = slackio.SafeBlocks(blocks); err != nil {
		return nil, nil, err
	}
	blocks, inBlocks := s.Firewall.RedactJSON(blocks)
	return []slackio.Part{{Text: slackio.Escape(format.TruncateRunes(text, maxFallbackRunes)), Blocks: blocks}}, append(redacted, inBlocks...), nil
}

// SplitText splits redacted Markdown into messages, as the channel's rules say.
func (s *Service) SplitText(channel, text string) []string {
	rules := s.Rules.Cached()
	return slackio.Split(text, slackio.SplitOptions{Limit: rules.TextChunkLimit, ByLength: rules.ChunkMode == "length", AllowMentions: rules.CanMention(channel)})
}
