package slackio

import (
	"cmp"
	"strings"

	"github.com/postern/postern/internal/slacktext"
)

// setContent sets the fields of m that hold the content of source. botUser is the id of our bot.
func (m *Message) setContent(source *slacktext.Message, botUser string) {
	content := slacktext.Render(source, slacktext.Options{OmitFallback: m.Self})
	m.Text, m.Files, m.PreviewCount = trimMention(content.Text, botUser), convertFiles(content.Files), len(content.Previews)
	for _, q := range content.Quotes {
		m.Quotes = append(m.Quotes, Quote{User: q.AuthorID, Channel: q.ChannelID, Text: q.Text, Files: convertFiles(q.Files)})
	}
	m.Mention = slacktext.HasMention(source, botUser)
	if m.Bot == "" {
		m.Typed = trimMention(slacktext.ExtractTyped(source), botUser)
	}
}

func convertFiles(rendered []slacktext.File) (files []File) {
	for _, f := range rendered {
		file := File{ID: f.ID, Name: cmp.Or(f.Name, f.Title), Type: f.MIMEType, URL: cmp.Or(f.DownloadURL, f.URL), Size: f.Size,
			Transcript: f.Transcript, Unavailable: f.Unavailable}
		if f.NeedsInfo {
			file.URL = ""
		}
		files = append(files, file)
	}
	return files
}

func trimMention(text, botUser string) string {
	text = strings.TrimSpace(text)
	rest, ok := strings.CutPrefix(text, "@"+botUser)
	if !ok || botUser == "" || rest != "" && (rest[0] >= '0' && rest[0] <= '9' || rest[0] >= 'A' && rest[0] <= 'Z') {
		return text
	}
	if rest != "" && (rest[0] == ':' || rest[0] == ',') {
		rest = rest[1:]
	}
	return strings.TrimSpace(rest)
}
