package slacktext

import (
	"cmp"
	"strconv"
	"strings"
)

const maxListIndent = 8

// renderRichText renders an element of a rich_text block, and reports whether kind is such a type.
func (r *renderer) renderRichText(kind string, o object) (string, bool) {
	switch kind {
	case "rich_text_section":
		return strings.TrimSuffix(r.renderInline(o), "\n"), true
	case "rich_text_preformatted":
		if r.Plain {
			return r.renderInline(o), true
		}
		return "```\n" + r.renderInline(o) + "\n```", true
	case "rich_text_quote":
		if r.Plain {
			return r.renderInline(o), true
		}
		return "> " + strings.ReplaceAll(r.renderInline(o), "\n", "\n> "), true
	case "rich_text_list":
		return r.renderList(o), true
	}
	var text string
	switch kind {
	case "text", "raw_text":
		text = o.getString("text")
	case "link":
		text = r.renderLink(o.getString("url"), o.getString("text"))
	case "user":
		text = r.renderUser(o.getString("user_id"), "")
	case "channel":
		text = r.renderChannel(o.getString("channel_id"), "")
	case "usergroup", "team":
		text = "@" + o.getString(kind+"_id")
	case "broadcast":
		text = "@" + o.getString("range")
	case "emoji":
		text = ":" + o.getString("name") + ":"
	case "color":
		text = o.getString("value")
	case "date":
		text = r.renderLink(o.getString("url"), cmp.Or(o.getString("fallback"), formatDate(strconv.FormatInt(o.getInt("timestamp"), 10))))
	default:
		return "", false
	}
	if isCode(o) && !r.Plain {
		text = "`" + text + "`"
	}
	return text, true
}

func isCode(element object) bool { return element.getObject("style")["code"] == true }

func (r *renderer) renderInline(o object) string {
	return strings.Join(r.renderEach(o["elements"]), "")
}

func (r *renderer) renderList(o object) string {
	items := r.renderEach(o["elements"])
	indent := strings.Repeat("  ", int(min(max(o.getInt("indent"), 0), maxListIndent)))
	for i, item := range items {
		marker := "- "
		if o.getString("style") == "ordered" {
			marker = strconv.FormatInt(o.getInt("offset")+int64(i)+1, 10) + ". "
		}
		items[i] = indent + marker + item
	}
	return joinLines(items...)
}
