package slacktext_test

import (
	"encoding/json"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/slacktext"
	"github.com/postern/postern/internal/testutil/testenv"
)

func parseMessage(t require.TestingT, text string) *slacktext.Message {
	m := new(slacktext.Message)
	require.NoError(t, json.Unmarshal([]byte(text), m))
	return m
}

const richText = `{"type":"rich_text","elements":[
	{"type":"rich_text_section","elements":[{"type":"text","text":"do "},{"type":"text","text":"it","style":{"code":true}},{"type":"emoji","name":"x"}]},
	{"type":"rich_text_quote","elements":[{"type":"text","text":"quoted"}]},
	{"type":"rich_text_preformatted","elements":[{"type":"text","text":"ls"}]},
	{"type":"rich_text_list","style":"ordered","offset":1,"elements":[{"type":"rich_text_section","elements":[{"type":"text","text":"item"}]}]}]}`

var renderCases = []struct{ message, expected string }{
	{`{"text":"a &lt; b &amp;&amp; c &amp;lt; <div> 1 < 2 <@U1>"}`, "a < b && c &lt; <div> 1 < 2 @U1"},
	{`{"text":"<@U2|bo> <#C1|ops> <!here> <!subteam^S1|@ops> <https://a.test/?a&amp;b|docs> <http://b.test|b.test>"}`, "@U2 #ops @here @ops [docs](https://a.test/?a&b) b.test"},
	{`{"text":"<!date^0^{date} at {time}|Jan 1> <!date^60^{date}^https://a.test>"}`, "Jan 1 [1970-01-01T00:01:00Z](https://a.test)"},
	{`{"blocks":[` + richText + `]}`, "do `it`:x:\n> quoted\n```\nls\n```\n2. item"},
	{`{"bot_id":"B1","text":"*do* it:x:\n&gt; quoted\n` + "```ls```" + `\n2. item","blocks":[` + richText + `]}`, "*do* it:x:\n> quoted\n```ls```\n2. item"},
	{`{"bot_id":"B1","text":"Alert\ndisk full","blocks":[{"type":"section","text":{"type":"mrkdwn","text":"*disk* full on db1"}}]}`, "Alert\n*disk* full on db1"},
	{`{"bot_id":"B1","text":"!!","blocks":[{"type":"header","text":{"type":"plain_text","text":"no"}}]}`, "!!\nno"},
	{`{"text":"see","blocks":[{"type":"table","rows":[[{"type":"raw_text","text":"a|b"}],[{"type":"raw_number","value":1}]]}]}`, "see\n| a\\|b |\n| --- |\n| 1 |"},
	{`{"text":"hi","blocks":[{"type":"rich_text","elements":[{"type":"rich_text_section","elements":[{"type":"text","text":"hi "},{"type":"sticker"}]}]}]}`, "hi [unsupported sticker]"},
	{`{"blocks":[{"type":"poll","title":"Lunch?"}]}`, "[unsupported poll] Lunch?"},
	{`{"text":"same","attachments":[{"fallback":"same"},{"fallback":"only"},{"title":"CPU","title_link":"https://a.test","fields":[{"title":"host","value":"db1"}]}]}`, "same\nonly\n[CPU](https://a.test)\nhost: db1"},
	{`{"text":"<https://a.test>","attachments":[{"from_url":"https://a.test","title_link":"https://a.test","title":"Page"}]}`, "https://a.test\nPage"},
	{`{"files":[{"id":"F1","mode":"tombstone"},{"id":"F2","mode":"hidden_by_limit"},{"id":"F3","file_access":"access_denied"},{"id":"F4","file_access":"check_file_info"}]}`,
		"[file F1: deleted]\n[file F2: hidden by the workspace's plan]\n[file F3: access denied]\n[file F4]"},
	{`{"files":[{"name":"a.m4a","title":"a.m4a","url_private":"https://secret.test","transcription":{"preview":{"content":"call me","has_more":true}}}]}`, "a.m4a\ncall me…"},
	{`{"text":"commented on <https://a.test|Notes>: nice","file":{"title":"Notes","name":"n.txt"},"comment":{"comment":"nice"}}`, "commented on [Notes](https://a.test): nice\nn.txt"},
	{`{"blocks":7,"attachments":[7,null],"files":{"id":1}}`, ""},
	{`{"blocks":[` + strings.Repeat(`{"elements":[`, 100) + strings.Repeat(`]}`, 100) + `]}`, "[content nested too deeply]"},
}

func TestRender(t *testing.T) {
	for _, c := range renderCases {
		assert.Equal(t, c.expected, slacktext.Render(parseMessage(t, c.message), slacktext.Options{}).String())
	}
	m := parseMessage(t, `{"text":"notification","blocks":[{"type":"markdown","text":"body"}]}`)
	assert.Equal(t, "body", slacktext.Render(m, slacktext.Options{OmitFallback: true}).Text)
}

func TestOtherAuthorsAreSeparateFromText(t *testing.T) {
	c := slacktext.Render(parseMessage(t, `{"text":"look","files":[{"id":"F2","mode":"file_access","file_access":"check_file_info"}],"attachments":[
		{"is_share":true,"author_id":"U2","author_name":"Bo","footer":"Posted in #ops","text":"see notes","files":[{"id":"F1","name":"n.pdf","url_private_download":"d"}]},
		{"original_url":"https://a.test","text":"preview"}]}`), slacktext.Options{})
	assert.Equal(t, slacktext.Content{
		Text: "look", Previews: []string{"preview"}, Files: []slacktext.File{{ID: "F2", NeedsInfo: true}},
		Quotes: []slacktext.Quote{{AuthorID: "U2", AuthorName: "Bo", Text: "see notes", Files: []slacktext.File{{ID: "F1", Name: "n.pdf", DownloadURL: "d"}}}},
	}, c)
}

func TestExtractTyped(t *testing.T) {
	for message, expected := range map[string]string{
		`{"text":"&gt; yes\nno ` + "`yes`" + `\n&gt;&gt;&gt;\nyes"}`: "no ",
		`{"text":"ignored","blocks":[` + richText + `]}`:             "do :x:",
		`{"text":"own","attachments":[{"text":"yes"}]}`:              "own",
	} {
		assert.Equal(t, expected, slacktext.ExtractTyped(parseMessage(t, message)))
	}
}

func TestMentionInCodeIsIgnored(t *testing.T) {
	inBlock := func(container, style string) string {
		return `{"blocks":[{"type":"rich_text","elements":[{"type":"` + container + `","elements":[{"type":"user","user_id":"U1","style":{` + style + `}}]}]}]}`
	}
	for message, expected := range map[string]bool{
		`{"text":"<@U1|ann>"}`: true, `{"text":"<@U12>"}`: false, "{\"text\":\"`<@U1>`\"}": false, "{\"text\":\"```\\n<@U1>\\n```\"}": false,
		"{\"text\":\"it`s <@U1>\"}": true, "{\"text\":\"`a` <@U1> `b`\"}": true,
		inBlock("rich_text_section", ""): true, inBlock("rich_text_section", `"code":true`): false, inBlock("rich_text_preformatted", ""): false,
		`{"blocks":[{"type":"section","text":{"type":"mrkdwn","text":"<@U1>"}}]}`: true, `{"attachments":[{"text":"<@U1>"}]}`: false,
	} {
		assert.Equal(t, expected, slacktext.HasMention(parseMessage(t, message), "U1"), message)
	}
}

// visitObjects calls f for every JSON object in v.
func visitObjects(v any, f func(map[string]any)) {
	switch v := v.(type) {
	case map[string]any:
		f(v)
		for _, member := range v {
			visitObjects(member, f)
		}
	case []any:
		for _, item := range v {
			visitObjects(item, f)
		}
	}
}

func TestRecordedEventsRenderCompletely(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testenv.Data(t, "events"), "*.json"))
	require.NoError(t, err)
	messageCount := 0
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		var recording any
		require.NoError(t, json.Unmarshal(data, &recording))
		visitObjects(recording, func(o map[string]any) {
			if o["type"] != "message" && o["type"] != "app_mention" && o["type"] != "modal" {
				return
			}
			messageCount++
			encoded, _ := json.Marshal(o)
			m := parseMessage(t, string(encoded))
			rendered := slacktext.Render(m, slacktext.Options{}).String()
			assert.NotContains(t, rendered, "[unsupported", path)
			for _, word := range regexp.MustCompile(`\w+`).FindAllString(html.UnescapeString(m.Text), -1) {
				assert.Contains(t, rendered, word, path)
			}
			visitObjects(o["blocks"], func(element map[string]any) {
				if text := strings.TrimSpace(fmt.Sprint(element["text"])); element["type"] == "text" {
					assert.Equal(t, strings.Count(html.UnescapeString(m.Text), text), strings.Count(rendered, text), path)
				} else if element["type"] == "mrkdwn" || element["type"] == "plain_text" && o["type"] != "modal" {
					for _, word := range regexp.MustCompile(`\w+`).FindAllString(text, -1) {
						assert.Contains(t, rendered, word, path)
					}
				}
			})
		})
	}
	assert.GreaterOrEqual(t, messageCount, 30)
}

func FuzzRender(f *testing.F) {
	for _, c := range renderCases {
		f.Add(c.message)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var m slacktext.Message
		if json.Unmarshal([]byte(text), &m) != nil {
			m.Text, m.Blocks = text, []byte(text)
		}
		for _, plain := range []bool{false, true} {
			rendered := slacktext.Render(&m, slacktext.Options{Plain: plain}).String()
			assert.Equal(t, rendered, slacktext.Render(&m, slacktext.Options{Plain: plain}).String())
			assert.LessOrEqual(t, len(rendered), 64*len(text)+64)
		}
		if slacktext.ExtractTyped(&m); slacktext.HasMention(&m, "U1") {
			assert.Contains(t, m.Text+string(m.Blocks), "U1")
		}
	})
}

func ExampleRender() {
	m := &slacktext.Message{Text: "<@U1> see <https://example.com|the plan>"}
	fmt.Println(slacktext.Render(m, slacktext.Options{}).Text)
	// Output: @U1 see [the plan](https://example.com)
}
