package slacktext

import (
	"cmp"
	"strings"
)

// addAttachment adds a to c as a quote, a link preview or the author's own text.
func (r *renderer) addAttachment(c *Content, a object) {
	separate := renderer{Options: r.Options} // its files are not the author's
	switch {
	case a["is_share"] == true || a["is_msg_unfurl"] == true || a.getString("author_id") != "":
		q := Quote{AuthorID: a.getString("author_id"), ChannelID: a.getString("channel_id"), AuthorName: cmp.Or(a.getString("author_name"), a.getString("author_subname"))}
		for _, key := range []string{"author_name", "author_subname", "author_link", "footer"} {
			delete(a, key) // Slack generates these
		}
		q.Text = separate.renderAttachment(a)
		q.Files = separate.files
		c.Quotes = append(c.Quotes, q)
	case a.getString("from_url") != "" || a.getString("original_url") != "" || a["is_app_unfurl"] == true:
		if link := a.getString("title_link"); link == a.getString("from_url") || link == a.getString("original_url") || link == a.getString("app_unfurl_url") {
			delete(a, "title_link") // the message has this link
		}
		text := separate.renderAttachment(a)
		for _, f := range separate.files {
			text = joinLines(text, f.String())
		}
		if text != "" {
			c.Previews = append(c.Previews, text)
		}
	default:
		// A bot may repeat its text as the fallback of an attachment that has no other content.
		if text := r.renderAttachment(a); text != c.Text {
			r.ownAttachments = append(r.ownAttachments, text)
		}
	}
}

func (r *renderer) renderAttachment(a object) string {
	markup := func(o object, key string) string { return r.renderMarkup(o.getString(key)) }
	author := a.getString("author_name")
	if subname := a.getString("author_subname"); subname != author {
		author = joinNonEmpty(" ", author, subname)
	}
	blocks := asList(a["blocks"])
	for _, v := range asList(a["message_blocks"]) {
		blocks = append(blocks, asList(asObject(v).getObject("message")["blocks"])...)
	}
	parts := []string{
		markup(a, "pretext"), a.getString("service_name"), r.renderLink(a.getString("author_link"), author),
		r.renderLink(a.getString("title_link"), markup(a, "title")), r.renderBody(a.getString("text"), blocks, true),
		r.renderMembers(a.getObject("preview"), "title", "subtitle"),
	}
	separator := ": "
	if r.Plain {
		separator = "\n"
	}
	for _, v := range asList(a["fields"]) {
		parts = append(parts, joinNonEmpty(separator, markup(asObject(v), "title"), markup(asObject(v), "value")))
	}
	if url := a.getString("image_url"); url != a.getString("from_url") && url != a.getString("original_url") {
		parts = append(parts, url)
	}
	for _, v := range asList(a["actions"]) {
		action := asObject(v)
		parts = append(parts, r.renderLink(action.getString("url"), markup(action, "text")), r.renderMembers(action, "options", "option_groups"))
	}
	text := joinLines(append(parts, markup(a, "footer"))...)
	if r.addFiles(a["files"]); strings.TrimSpace(text) == "" && len(asList(a["files"])) == 0 {
		return markup(a, "fallback")
	}
	return text
}
