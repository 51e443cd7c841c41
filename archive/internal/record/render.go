package record

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/internal/slacktext"
)

const maxMentionedNames = 1000

// renderText sets the Text, MentionedNames and Mixed of r.
func (r *Record) renderText(f *messageFields, c *catalog.Catalog) {
	var names []string
	content := slacktext.Render(&slacktext.Message{
		Text: f.text, BotID: f.bot, Blocks: []byte(f.blocks), Attachments: []byte(f.attachments),
		Files: []byte(f.files), File: []byte(f.file), Comment: []byte(f.comment),
	}, slacktext.Options{
		Plain: true,
		UserName: func(id, label string) string {
			p := c.PersonByID[id]
			if p == nil || p.DisplayName() == "" {
				return label
			}
			for _, name := range p.Names[1:] {
				if len(names) < maxMentionedNames && !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
			return p.DisplayName()
		},
		ChannelName: func(id, label string) string {
			if ch := c.ChannelByID[id]; ch != nil && ch.Kind == export.Public {
				return cmp.Or(label, ch.Name)
			}
			return label
		},
	})
	r.Text, r.MentionedNames = export.Redact(content.String()), strings.Join(names, "\n")
	if len(content.Quotes) > 0 || len(content.Previews) > 0 {
		r.Mixed = new(content)
	}
}
