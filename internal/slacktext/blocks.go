package slacktext

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// visibleMembers lists, in display order, the members to render for each type that needs no other
// logic. Confirmation dialogs, accessibility labels and the values of buttons are not visible.
var visibleMembers = map[string][]string{
	"actions": {"elements"}, "carousel": {"elements"}, "context": {"elements"}, "context_actions": {"elements"}, "rich_text": {"elements"},
	"alert": {"text"}, "header": {"text"}, "icon_button": {"text"}, "workflow_button": {"text"},
	"divider":          {},
	"card":             {"hero_image", "icon", "title", "subtitle", "body", "actions"},
	"input":            {"label", "element", "hint"},
	"plan":             {"title", "tasks"},
	"section":          {"text", "fields", "accessory"},
	"feedback_buttons": {"positive_button", "negative_button"},
	"checkboxes":       {"options"}, "overflow": {"options"}, "radio_buttons": {"options"},
}

// genericMembers are rendered for an object of an unknown type, or without a type, such as an option.
var genericMembers = []string{"title", "subtitle", "label", "text", "body", "description", "alt_text", "url", "fields", "elements", "blocks", "options"}

// renderBlock renders a block, an element, a text object, a string or a list of these.
func (r *renderer) renderBlock(v any) string {
	if r.depth >= maxDepth && v != nil {
		return "[content nested too deeply]"
	}
	switch v := v.(type) {
	case string:
		return v
	case []any:
		return joinLines(r.renderEach(v)...)
	case map[string]any:
		r.depth++
		defer func() { r.depth-- }()
		return r.renderObject(v)
	}
	return ""
}

func (r *renderer) renderEach(list any) []string {
	texts := make([]string, len(asList(list)))
	for i, v := range asList(list) {
		if _, isList := v.([]any); !isList {
			texts[i] = r.renderBlock(v)
		}
	}
	return texts
}

func (r *renderer) renderMembers(o object, keys ...string) string {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = r.renderBlock(o[key])
	}
	return joinLines(texts...)
}

func (r *renderer) renderObject(o object) string {
	kind := o.getString("type")
	if keys, ok := visibleMembers[kind]; ok {
		return r.renderMembers(o, keys...)
	}
	if text, ok := r.renderRichText(kind, o); ok {
		return text
	}
	switch kind {
	case "mrkdwn":
		return r.renderMarkup(o.getString("text"))
	case "plain_text":
		return unescapeEntities(o.getString("text"))
	case "markdown":
		return strings.ReplaceAll(o.getString("text"), "&lt;", "<")
	case "raw_number":
		return cmp.Or(o.getString("text"), fmt.Sprint(o["value"]))
	case "button", "url":
		return r.renderLink(o.getString("url"), r.renderBlock(o["text"]))
	case "image":
		return r.renderImage(o)
	case "video":
		title := r.renderLink(cmp.Or(o.getString("title_url"), o.getString("video_url")), cmp.Or(r.renderBlock(o["title"]), o.getString("alt_text")))
		return joinLines(title, r.renderMembers(o, "description", "author_name", "provider_name"))
	case "file":
		if file := o.getObject("file"); file != nil {
			r.addFile(r.parseFile(file))
			return ""
		}
		return "[remote file " + o.getString("external_id") + "]"
	case "table":
		return r.renderTable(asList(o["rows"]))
	case "task_card":
		return joinLines(joinNonEmpty(": ", o.getString("title"), o.getString("status")), r.renderMembers(o, "details", "output", "sources"))
	case "static_select", "multi_static_select", "external_select", "multi_external_select", "users_select", "multi_users_select",
		"channels_select", "multi_channels_select", "conversations_select", "multi_conversations_select", "datepicker", "datetimepicker",
		"timepicker", "plain_text_input", "email_text_input", "url_text_input", "number_input", "rich_text_input", "file_input":
		return r.renderInput(o)
	case "":
		if o["task_id"] != nil { // a plan's tasks may omit their type
			o["type"] = "task_card"
			return r.renderObject(o)
		}
		return r.renderMembers(o, genericMembers...)
	}
	return joinNonEmpty(" ", "[unsupported "+kind+"]", r.renderMembers(o, genericMembers...))
}

// renderImage includes the URL of an image block, but not of an icon or a thumbnail in another block.
func (r *renderer) renderImage(o object) string {
	title, alt, url := r.renderBlock(o["title"]), o.getString("alt_text"), ""
	if file := o.getObject("slack_file"); file != nil {
		f := r.parseFile(file)
		f.URL = cmp.Or(f.URL, file.getString("url"))
		r.addFile(f)
	} else if r.depth == 1 {
		url = o.getString("image_url")
	}
	if title == alt {
		title = ""
	}
	return joinLines(title, r.renderLink(url, alt))
}

// renderInput renders a control's options if it lists them, and otherwise its value or placeholder.
func (r *renderer) renderInput(o object) string {
	placeholder := r.renderBlock(o["placeholder"])
	if options := r.renderMembers(o, "options", "option_groups"); options != "" {
		return joinLines(placeholder, options)
	}
	values := []string{r.renderMembers(o, "initial_value", "initial_date", "initial_time", "initial_option", "initial_options")}
	if seconds := o.getInt("initial_date_time"); seconds != 0 {
		values = append(values, formatDate(strconv.FormatInt(seconds, 10)))
	}
	for id := range strings.FieldsSeq(r.renderMembers(o, "initial_user", "initial_users")) {
		values = append(values, r.renderUser(id, ""))
	}
	for id := range strings.FieldsSeq(r.renderMembers(o, "initial_channel", "initial_channels", "initial_conversation", "initial_conversations")) {
		values = append(values, r.renderChannel(id, ""))
	}
	return cmp.Or(joinLines(values...), placeholder)
}

var cellReplacer = strings.NewReplacer("|", `\|`, "\n", " ")

func (r *renderer) renderTable(rows []any) string {
	var lines []string
	for i, row := range rows {
		cells := r.renderEach(row)
		if r.Plain {
			lines = append(lines, strings.Join(cells, " | "))
			continue
		}
		for j, cell := range cells {
			cells[j] = cellReplacer.Replace(cell)
		}
		if lines = append(lines, "| "+strings.Join(cells, " | ")+" |"); i == 0 {
			lines = append(lines, "|"+strings.Repeat(" --- |", len(cells)))
		}
	}
	return joinLines(lines...)
}

func formatDate(unixSeconds string) string {
	seconds, err := strconv.ParseInt(unixSeconds, 10, 64)
	if err != nil {
		return unixSeconds
	}
	return time.Unix(seconds, 0).UTC().Format(time.RFC3339)
}
