package slacktext_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/internal/slacktext"
	"github.com/postern/postern/internal/testutil/testenv"
)

// grammar generates message JSON. $name expands to one of its alternatives, and $name+ to a list of them.
// WORD becomes a unique word that must appear once; HIDDEN must not appear.
var grammar = map[string][]string{
	"message": {`{"bot_id":"B1","blocks":[$block+],"attachments":[$attachment+],"files":[$file+]}`, `{"text":"WORD <https://WORD|WORD>","blocks":[$layout+]}`},
	"plain":   {`{"type":"plain_text","text":"WORD"}`},
	"text":    {`$plain`, `{"type":"mrkdwn","text":"*WORD* <https://WORD|WORD> <@WORD>"}`},
	"option":  {`{"text":$plain,"value":"HIDDEN"}`, `{"text":$plain,"description":$plain,"url":"https://WORD"}`},
	"image":   {`{"type":"image","alt_text":"WORD","image_url":"HIDDEN"}`, `{"type":"image","alt_text":"WORD","slack_file":{"id":"WORD"}}`},
	"button":  {`{"type":"button","text":$plain,"value":"HIDDEN","confirm":{"text":"HIDDEN"}}`, `{"type":"button","text":$plain,"url":"https://WORD"}`},
	"element": {
		`$button`, `$image`, `{"type":"checkboxes","options":[$option+]}`, `{"type":"radio_buttons","options":[$option+]}`, `{"type":"overflow","options":[$option+]}`,
		`{"type":"static_select","placeholder":$plain,"options":[$option+]}`, `{"type":"multi_static_select","option_groups":[{"label":$plain,"options":[$option+]}]}`,
		`{"type":"external_select","initial_option":$option}`, `{"type":"multi_external_select","initial_options":[$option+]}`,
		`{"type":"users_select","initial_user":"WORD"}`, `{"type":"multi_users_select","initial_users":["WORD","WORD"]}`,
		`{"type":"channels_select","initial_channel":"WORD"}`, `{"type":"multi_channels_select","initial_channels":["WORD"]}`,
		`{"type":"conversations_select","initial_conversation":"WORD"}`, `{"type":"multi_conversations_select","initial_conversations":["WORD"]}`,
		`{"type":"datepicker","initial_date":"WORD"}`, `{"type":"timepicker","initial_time":"WORD"}`, `{"type":"datetimepicker","initial_date_time":60}`,
		`{"type":"plain_text_input","placeholder":$plain}`, `{"type":"email_text_input","initial_value":"WORD"}`, `{"type":"url_text_input","initial_value":"WORD"}`,
		`{"type":"number_input","initial_value":"WORD"}`, `{"type":"file_input"}`, `{"type":"rich_text_input","initial_value":$rich}`,
		`{"type":"workflow_button","text":$plain,"workflow":{"trigger":{"url":"HIDDEN"}}}`, `{"type":"icon_button","icon":"HIDDEN","text":$plain}`,
		`{"type":"feedback_buttons","positive_button":{"text":$plain,"value":"HIDDEN"},"negative_button":{"text":$plain,"value":"HIDDEN"}}`,
	},
	"inline": {
		`{"type":"text","text":"WORD "}`, `{"type":"text","text":"WORD","style":{"code":true}}`, `{"type":"link","url":"https://WORD","text":"WORD"}`,
		`{"type":"link","url":"https://WORD"}`, `{"type":"user","user_id":"WORD"}`, `{"type":"usergroup","usergroup_id":"WORD"}`, `{"type":"team","team_id":"WORD"}`,
		`{"type":"channel","channel_id":"WORD"}`, `{"type":"broadcast","range":"WORD"}`, `{"type":"emoji","name":"WORD"}`, `{"type":"color","value":"WORD"}`,
		`{"type":"date","timestamp":1,"format":"HIDDEN","fallback":"WORD","url":"https://WORD"}`, `{"type":"WORD"}`,
	},
	"section": {`{"type":"rich_text_section","elements":[$inline+]}`},
	"container": {`$section`, `{"type":"rich_text_list","style":"bullet","indent":1,"elements":[$section+]}`,
		`{"type":"rich_text_quote","elements":[$inline+]}`, `{"type":"rich_text_preformatted","elements":[$inline+]}`},
	"rich": {`{"type":"rich_text","elements":[$container+]}`},
	"cell": {`$rich`, `{"type":"raw_text","text":"WORD"}`},
	"card": {`{"type":"card","hero_image":$image,"icon":$image,"title":$text,"subtitle":$text,"body":$text,"actions":[$button+]}`},
	"task": {`{"type":"task_card","task_id":"HIDDEN","title":"WORD","status":"WORD","details":$rich,"output":$rich,"sources":[{"type":"url","url":"https://WORD","text":"WORD"}]}`},
	"layout": {
		`$card`, `$task`, `{"type":"actions","elements":[$element+]}`, `{"type":"alert","text":$text}`, `{"type":"carousel","elements":[$card+]}`,
		`{"type":"context","elements":[$text,$image]}`, `{"type":"context_actions","elements":[$element+]}`, `{"type":"divider","block_id":"HIDDEN"}`,
		`{"type":"file","source":"remote","external_id":"WORD"}`, `{"type":"file","file":$file}`, `{"type":"header","text":$plain}`,
		`{"type":"image","title":$plain,"alt_text":"WORD","image_url":"https://WORD"}`, `{"type":"input","label":$plain,"hint":$plain,"element":$element}`,
		`{"type":"markdown","text":"# WORD"}`, `{"type":"section","text":$text,"fields":[$text+],"accessory":$element}`, `{"type":"table","rows":[[$cell+],[$cell+]]}`,
		`{"type":"plan","title":"WORD","tasks":[$task,{"task_id":"HIDDEN","title":"WORD","details":$rich}]}`, `{"type":"WORD","text":$text}`,
		`{"type":"video","title":$plain,"title_url":"https://WORD","video_url":"HIDDEN","alt_text":"HIDDEN","description":$plain,"author_name":"WORD","provider_name":"WORD"}`,
	},
	"block": {`$layout`, `$layout`, `$rich`},
	"file": {
		`{"name":"WORD","title":"WORD","preview":"WORD","url_private":"HIDDEN"}`, `{"id":"WORD","mode":"tombstone"}`, `{"title":"WORD","mode":"external","external_url":"https://WORD"}`,
		`{"name":"WORD","transcription":{"preview":{"content":"WORD"}}}`, `{"title":"WORD","plain_text":"WORD","preview":"HIDDEN"}`, `{"name":"WORD","initial_comment":"WORD"}`,
	},
	"attachment": {
		`{"fallback":"WORD"}`, `{"fallback":"HIDDEN","blocks":[$block+],"files":[$file+]}`,
		`{"pretext":"WORD","author_name":"WORD","author_subname":"WORD","author_link":"https://WORD","title":"WORD","title_link":"https://WORD","text":"WORD",
			"fields":[{"title":"WORD","value":"WORD"}],"image_url":"https://WORD","footer":"WORD","fallback":"HIDDEN","callback_id":"HIDDEN"}`,
		`{"actions":[{"type":"button","name":"HIDDEN","text":"WORD","url":"https://WORD"},{"type":"select","text":"WORD","options":[{"text":"WORD","value":"HIDDEN"}],
			"option_groups":[{"text":"WORD","options":[{"text":"WORD","description":"WORD"}]}]}]}`,
		`{"is_share":true,"author_id":"HIDDEN","author_name":"WORD","text":"WORD","files":[$file+],"message_blocks":[{"message":{"blocks":[$rich]}}]}`,
		`{"is_app_unfurl":true,"service_name":"WORD","preview":{"title":$plain,"subtitle":$plain},"blocks":[$block+]}`,
	},
}

var rulePattern = regexp.MustCompile(`\$[a-z]+\+?|WORD`)

func expandGrammar(t *rapid.T, text string, words *[]string) string {
	return rulePattern.ReplaceAllStringFunc(text, func(rule string) string {
		if rule == "WORD" {
			*words = append(*words, fmt.Sprintf("w%dw", len(*words)))
			return (*words)[len(*words)-1]
		}
		name, isList := strings.CutSuffix(rule[1:], "+")
		items := make([]string, 1)
		if isList {
			items = make([]string, rapid.IntRange(1, 3).Draw(t, "length"))
		}
		for i := range items {
			items[i] = expandGrammar(t, rapid.SampledFrom(grammar[name]).Draw(t, name), words)
		}
		return strings.Join(items, ",")
	})
}

func checkWordsAppearOnce(t *rapid.T, m *slacktext.Message, opts slacktext.Options, words []string) {
	rendered := slacktext.Render(m, opts).String()
	require.NotContains(t, rendered, "HIDDEN")
	require.NotRegexp(t, `unsupported [^w]|too deeply`, rendered)
	for _, word := range words {
		require.Equal(t, 1, strings.Count(rendered, word), "%s in %s", word, rendered)
	}
}

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default: the command line is read later
	m.Run()
}

func TestEachVisibleWordAppearsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var words []string
		opts := slacktext.Options{Plain: rapid.Bool().Draw(t, "plain")}
		m := parseMessage(t, expandGrammar(t, "$message", &words))
		checkWordsAppearOnce(t, m, opts, words)
		for _, element := range grammar["element"] {
			words = nil
			m = parseMessage(t, expandGrammar(t, `{"blocks":[{"type":"actions","elements":[`+element+`]}]}`, &words))
			checkWordsAppearOnce(t, m, opts, words)
		}
	})
}

func TestTextThatRepeatsBlocksAppearsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var words []string
		opts := slacktext.Options{Plain: rapid.Bool().Draw(t, "plain")}
		m := parseMessage(t, expandGrammar(t, `{"bot_id":"B1","blocks":[$block+]}`, &words))
		lines := strings.Split(slacktext.Render(m, opts).Text, "\n")
		m.Text = strings.Join(lines[:rapid.IntRange(0, len(lines)).Draw(t, "lines")], "\n")
		checkWordsAppearOnce(t, m, opts, words)
	})
}

func TestGrammarCoversSlackTypes(t *testing.T) {
	dir := filepath.Join(testenv.NodeModules(t, "@slack/types"), "@slack", "types", "dist", "block-kit")
	var rules string
	for _, alternatives := range grammar {
		rules += strings.Join(alternatives, "")
	}
	var types []string
	for _, name := range []string{"blocks.d.ts", "block-elements.d.ts", "composition-objects.d.ts"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`(?m)^\s+type: '(\w+)';`).FindAllSubmatch(data, -1) {
			types = append(types, string(match[1]))
		}
	}
	assert.Greater(t, len(types), 55)
	assert.Empty(t, slices.DeleteFunc(types, func(name string) bool { return strings.Contains(rules, `"type":"`+name+`"`) }))
}
