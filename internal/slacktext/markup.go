package slacktext

import (
	"cmp"
	"strings"
)

var entityReplacer = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">")

func unescapeEntities(text string) string {
	if !strings.Contains(text, "&") {
		return text
	}
	return entityReplacer.Replace(text)
}

// renderMarkup resolves the <…> references and the three entities of Slack's mrkdwn.
func (r *renderer) renderMarkup(text string) string {
	if !strings.Contains(text, "<") {
		return unescapeEntities(text)
	}
	var out strings.Builder
	for {
		end := strings.IndexByte(text, '>')
		if end < 0 {
			out.WriteString(unescapeEntities(text))
			return out.String()
		}
		start := strings.LastIndexByte(text[:end], '<')
		if reference, ok := r.renderReference(text[start+1 : end]); start >= 0 && ok {
			out.WriteString(unescapeEntities(text[:start]))
			out.WriteString(reference)
		} else {
			out.WriteString(unescapeEntities(text[:end+1]))
		}
		text = text[end+1:]
	}
}

// renderReference renders the text between < and >, and reports whether it is a reference.
func (r *renderer) renderReference(inner string) (string, bool) {
	target, label, _ := strings.Cut(unescapeEntities(inner), "|")
	switch {
	case strings.HasPrefix(target, "!date^"):
		fields := strings.Split(target, "^") // !date, seconds, format, optional URL
		if label = cmp.Or(label, formatDate(fields[1])); len(fields) > 3 {
			return r.renderLink(fields[3], label), true
		}
		return label, true
	case len(target) < 2 || strings.ContainsAny(target, " \n"):
		return "", false
	case target[0] == '@':
		return r.renderUser(target[1:], label), true
	case target[0] == '#':
		return r.renderChannel(target[1:], label), true
	case target[0] == '!':
		return "@" + strings.TrimPrefix(cmp.Or(label, strings.TrimPrefix(target[1:], "subteam^")), "@"), true
	}
	return r.renderLink(target, label), strings.Contains(target, ":")
}

func (r *renderer) renderUser(id, label string) string {
	if r.UserName != nil {
		id = cmp.Or(r.UserName(id, label), id)
	}
	return "@" + id
}

func (r *renderer) renderChannel(id, label string) string {
	if r.ChannelName != nil {
		label = cmp.Or(r.ChannelName(id, label), label)
	}
	return "#" + cmp.Or(label, id)
}

// renderLink returns only label if Slack generated url from it, as it does for "example.com".
func (r *renderer) renderLink(url, label string) string {
	switch {
	case label == "":
		return url
	case url == "" || url == label || url == "http://"+label || url == "mailto:"+label || url == "tel:"+label:
		return label
	case r.Plain:
		return label + " (" + url + ")"
	}
	return "[" + label + "](" + url + ")"
}
