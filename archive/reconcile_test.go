package archive_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/postern/postern/archive"
)

func TestIDAndCitationAreThoseOfSlackArchiveMCP(t *testing.T) {
	record := messageJSON("1704067200.000100", "hello")
	f, dir := newExport(messageJSON("1.1", "other"), strings.ReplaceAll(record, `,"`, ",\r\n  \"")), t.TempDir()
	_, err := archive.Ingest(ctx, dir, []archive.Source{f.writeZIP(t, "a.zip")}, archive.IngestOptions{Workspace: "café (x)/y"})
	require.NoError(t, err)
	a := openArchive(t, dir)
	m := searchText(t, a, archive.Query{Text: "hello"})[0]
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	assert.Equal(t, "m_"+hash(`["café (x)/y","C1","1704067200.000100"]`), m.ID)
	assert.Equal(t, archive.Citation{URI: "archive://caf%C3%A9%20(x)%2Fy/C1/1704067200.000100", Generation: m.Citation.Generation,
		Export: "a.zip", File: day, Index: 1, FileSHA256: hash(f[day]), PayloadSHA256: hash(record),
		Archive: &archive.ZIP{Name: "a.zip", SHA256: hash(string(f.encodeZIP(t))), Member: day}}, m.Citation)
	assert.Equal(t, "https://slack.com/archives/C1/p1704067200000100", m.Permalink)
	assert.Equal(t, "2024-01-01T00:00:00.000Z", m.Timestamp)
	for _, id := range []string{m.ID, m.Citation.URI, m.Permalink + "?cid=C1", " " + m.ID} {
		found, err := a.Message(ctx, archive.Lookup{ID: id}, false)
		require.NoError(t, err)
		assert.Equal(t, "hello", found.Message.Text)
	}
	for id, expected := range map[string]string{"hello": "not a message's id", "archive://x/y": "not a message's id", "archive://other/C1/1.1": "not in the archive"} {
		_, err = a.Message(ctx, archive.Lookup{ID: id}, false)
		assert.ErrorContains(t, err, expected)
	}
}

func TestIdentityIsTheExactTimestampInItsChannel(t *testing.T) {
	_, result := buildArchive(t, newExport(messageJSON("1.1", "a"), messageJSON("1.10", "b")).withFiles(exportFiles{"books/2024-01-01.json": "[" + messageJSON("1.1", "c") + "]"}))
	assert.Equal(t, 3, result.Counts.Messages)
}

func TestEditAndDeletionRecordsApplyToTheirMessage(t *testing.T) {
	for name, c := range map[string]struct{ record, expected string }{
		"edited":          {messageJSON("1.0", "new", `"edited":{"ts":"5.0"}`), "new"},
		"event":           {`{"subtype":"message_changed","ts":"5.0","message":` + messageJSON("1.0", "new") + `}`, "new"},
		"edit log":        {`{"subtype":"message_changed","ts":"5.0","text":"new","original":` + messageJSON("1.0", "old") + `}`, "new"},
		"reply notice":    {`{"subtype":"message_replied","ts":"5.0","message":` + messageJSON("1.0", "stale") + `}`, "old"},
		"tombstone":       {messageJSON("1.0", "This message was deleted.", `"subtype":"tombstone"`), ""},
		"stray case":      {`{"type":"Message ","subtype":" Tombstone","ts":"1.0"}`, ""},
		"deleted_ts":      {`{"subtype":"message_deleted","ts":"5.0","deleted_ts":"1.0"}`, ""},
		"deletion log":    {`{"subtype":"message_deleted","ts":"5.0","original":` + messageJSON("1.0", "old") + `}`, ""},
		"event tombstone": {`{"subtype":"message_changed","ts":"5.0","message":` + messageJSON("1.0", "gone", `"subtype":"tombstone"`) + `}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			a, result := buildArchive(t, newExport().withFiles(exportFiles{"general/2024-02-02.json": "[" + c.record + "]"}), newExport(messageJSON("1.0", "old")))
			found := getVersions(t, a, "1.0")
			assert.Equal(t, 1, result.Counts.Messages)
			assert.Equal(t, c.expected, found.Message.Text)
			assert.Equal(t, c.expected == "", found.Message.Deleted)
			assert.Equal(t, c.record, found.Observations[0].RawJSON)
			assert.Equal(t, c.expected == "old", len(searchTexts(t, a, "old")) == 1)
		})
	}
}

// The model keeps every observation in a list, and picks by the stated rule.
func TestReconciliationMatchesModel(t *testing.T) {
	t.Parallel()
	type observation struct {
		id, revision, export int
		raw, text            string
	}
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		// Few possible days, so that whole files come again.
		days := rapid.SliceOfN(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) observation {
			o := observation{id: rapid.IntRange(1, 3).Draw(t, "id"), revision: rapid.SampledFrom([]int{0, 0, 0, 0, 1, 2, 9}).Draw(t, "revision"),
				text: rapid.SampledFrom([]string{"said red", "said blue"}).Draw(t, "text")}
			more := []string{fmt.Sprintf(`"reply_count":%d`, rapid.IntRange(0, 1).Draw(t, "replies"))}
			if o.revision == 9 {
				more = append(more, `"subtype":"tombstone"`)
			} else if o.revision > 0 {
				more = append(more, fmt.Sprintf(`"edited":{"ts":"%d.0"}`, o.revision))
			}
			o.raw = messageJSON(fmt.Sprint(o.id, ".0"), o.text, more...)
			return o
		}), 0, 3), 1, 3).Draw(t, "days")
		seen := map[int][]observation{}
		var sources []archive.Source
		var expected archive.Counts
		for e := range rapid.IntRange(1, 4).Draw(t, "exports") {
			f := exportFiles{"channels.json": channels}
			for d := range rapid.IntRange(1, 2).Draw(t, "files") {
				var records []string
				for _, o := range rapid.SampledFrom(days).Draw(t, "day") {
					o.export = e
					seen[o.id], records = append(seen[o.id], o), append(records, o.raw)
				}
				f[fmt.Sprintf("general/2024-01-0%d.json", d+1)] = "[" + strings.Join(records, ",") + "]"
				expected.Files, expected.Observations = expected.Files+1, expected.Observations+len(records)
			}
			sources = append(sources, f.writeZIP(t, fmt.Sprint(e)))
		}
		dir, err := os.MkdirTemp(parent, "")
		require.NoError(t, err)
		if first := rapid.IntRange(0, len(sources)-1).Draw(t, "built before"); first > 0 {
			ingestExports(t, dir, sources[:first]...)
		}
		result := ingestExports(t, dir, sources...)
		a, err := archive.Open(dir, archive.Options{})
		require.NoError(t, err)
		defer a.Close()
		visible := []string{}
		for id := 1; id <= 3; id++ {
			if seen[id] == nil {
				continue
			}
			best, found := 0, getVersions(t, a, fmt.Sprint(id, ".0"))
			require.Len(t, found.Observations, len(seen[id]))
			for i, o := range seen[id] {
				if o.revision >= seen[id][best].revision {
					best = i
				}
				require.Equal(t, o.raw, found.Observations[i].RawJSON)
			}
			for i, o := range found.Observations {
				require.Equal(t, i == best, o.Selected)
			}
			require.Equal(t, fmt.Sprint(seen[id][best].export), found.Message.Citation.Export)
			if seen[id][best].revision == 9 {
				expected.Deleted++
			} else {
				visible = append(visible, seen[id][best].text)
			}
			if slices.ContainsFunc(seen[id], func(o observation) bool { return o.raw != seen[id][0].raw }) {
				expected.Conflicts++
			}
		}
		expected.Exports, expected.Messages = len(sources), len(seen)
		require.Equal(t, expected, result.Counts)
		require.Equal(t, visible, searchTexts(t, a, "said"))
	})
}

func TestRenamedChannelsAndPeopleAreFoundByEveryName(t *testing.T) {
	old := newExport(messageJSON("1.0", "ask <@U2> in <#C2>"))
	renamed := exportFiles{"channels.json": `[{"id":"C1","name":"lobby"},{"id":"C3","name":"books"}]`, "lobby/2024-01-01.json": old[day],
		"users.json": `[{"id":"U2","team_id":"T1","name":"bo","profile":{"display_name":"captain"}}]`}
	a, _ := buildArchive(t, old, renamed)
	for _, channel := range []string{"general", "#Lobby", " c1 "} {
		assert.Len(t, searchText(t, a, archive.Query{Text: "ask", Channel: channel}), 1, channel)
	}
	for _, author := range []string{"U1", "@annie", "ann odegard", "ANN"} {
		assert.Len(t, searchText(t, a, archive.Query{Text: "ask", Author: author}), 1, author)
	}
	assert.Equal(t, []string{"ask @captain in #books"}, searchTexts(t, a, "bo"))
	assert.Len(t, searchTexts(t, a, "captain"), 1)
	_, err := a.Search(ctx, archive.Query{Text: "ask", Channel: "books"})
	assert.ErrorContains(t, err, `"books" is ambiguous; give one of the ids C2, C3`)
	list, err := a.Channels(ctx, archive.Page{Offset: 2}, archive.Audience{})
	require.NoError(t, err)
	assert.Equal(t, []archive.Channel{{ID: "C1", Name: "lobby", Kind: archive.Public, Aliases: []string{"general", "lobby"},
		Messages: 1, FirstTS: new("1.0"), LastTS: new("1.0")}}, list.Channels)
}

func TestInvalidRecordsAndFilesAreQuarantined(t *testing.T) {
	bad := []string{`7`, `{"text":"no ts"}`, `{"ts":1.5}`, `{"ts":"1e5"}`, `{"ts":"2.0","text":{}}`, `{"ts":"2.0","type":"canvas"}`, `{"ts":"2.0","thread_ts":"x"}`}
	f := newExport(append([]string{messageJSON("1.0", "fine"), `{"ts":"3.0","text":"cut \ud83d"}`}, bad...)...).withFiles(exportFiles{
		"general/2024-01-02.json": `[{"ts":"4.0"},` + "\n" + `{"ts" "secret"}]`, "general/2024-01-03.json": ``, "general/2024-01-04.json": `[{"ts":"5.0"}`,
		"general/2024-01-05.json": "[\"\xe9\"]", "general/2024-01-06.json": `[][]`, "unlisted/2024-01-01.json": "[" + messageJSON("9.0", "fine") + "]",
		"general/deeper/2024-01-01.json": "[]"})
	a, result := buildArchive(t, f, f)
	assert.Equal(t, archive.Counts{Exports: 2, Files: 14, Observations: 4, Messages: 2, Rejected: 26}, result.Counts)
	assert.Equal(t, []string{"fine"}, searchTexts(t, a, "fine"))
	assert.Contains(t, result.Warnings, "b.zip: general/2024-01-02.json: 1 rejected (the whole file: its JSON is invalid at line 2)")
	assert.Contains(t, result.Warnings, "a.zip: general/deeper/2024-01-01.json is not in a conversation's directory, and was not read")

	all, err := a.Rejected(ctx, archive.Page{Limit: 100}, archive.Audience{Private: true})
	require.NoError(t, err)
	require.Len(t, all.Rejected, 26)
	for i, raw := range bad {
		assert.Equal(t, raw, all.Rejected[2*i].RawJSON)
		assert.NotEmpty(t, all.Rejected[2*i].Reason)
	}
	public, err := a.Rejected(ctx, archive.Page{Offset: 20}, archive.Audience{})
	require.NoError(t, err)
	assert.Len(t, public.Rejected, 4, "an unlisted directory may be private")
}

func TestMessageTextRendering(t *testing.T) {
	section := func(elements string) string {
		return `"blocks":[{"type":"rich_text","elements":[{"type":"rich_text_section","elements":[` + elements + `]}]}]`
	}
	cases := []struct{ record, expected string }{
		{messageJSON("0", "R&amp;D &lt;b&gt; &amp;lt; a < b"), "R&D <b> &lt; a < b"},
		{messageJSON("1", "<https://x.test/?a=1&amp;b=2|site> <mailto:a@x.test> <!here> <!subteam^S1|@ops> <@U9|gone> <#C9> <div>"), "site (https://x.test/?a=1&b=2) mailto:a@x.test @here @ops @gone #C9 <div>"},
		{messageJSON("2", "*bold* move", section(`{"type":"text","text":"bold move"}`), `"bot_id":"B1"`), "*bold* move"},
		{messageJSON("3", "", section(`{"type":"text","text":"hi "},{"type":"user","user_id":"U1"},{"type":"emoji","name":"wave"},{"type":"link","url":"https://x.test"},{"type":"channel","channel_id":"C2"},{"type":"broadcast","range":"here"}`)), "hi @annie:wave:https://x.test#books@here"},
		{messageJSON("4", "fallback", `"blocks":[{"type":"section","text":{"type":"mrkdwn","text":"deploy done"},"accessory":{"type":"button","value":"hidden"}}]`), "fallback\ndeploy done"},
		{messageJSON("5", "see", `"attachments":[{"title":"Plan","text":"body","fallback":"twice","fields":[{"title":"Owner","value":"Bo"}]},{"fallback":"only"}]`), "see\nPlan\nbody\nOwner\nBo\nonly"},
		{messageJSON("6", "", `"files":[{"name":"q3.txt","title":"Q3","preview":"revenue up"}]`), "Q3\nq3.txt\nrevenue up"},
	}
	var records []string
	for _, c := range cases {
		records = append(records, c.record)
	}
	a, _ := buildArchive(t, newExport(append(records, `{"ts":"7","bot_id":"B7","username":"deploybot","text":"beep"}`)...))
	for i, c := range cases {
		assert.Equal(t, c.expected, getVersions(t, a, fmt.Sprint(i)).Message.Text)
	}
	assert.Len(t, searchTexts(t, a, "odegard"), 1, "a mentioned person's real name")
	assert.Len(t, searchTexts(t, a, "revenue"), 1)
	assert.Equal(t, archive.NamedRef{ID: "B7", Name: "deploybot"}, searchText(t, a, archive.Query{Text: "beep", Author: "deploybot"})[0].Author)
}

func TestNoReadServesAFileToken(t *testing.T) {
	token := "xox" + "e-1234-5678-deadbeef99"
	link := "https://files.slack.com/f?t=" + token
	a, result := buildArchive(t, newExport(
		messageJSON("1.0", "look xoxo-love boxoxm-lid xox"+"z-1deadbeef <"+link+">", `"files":[{"url_private":"`+link+`","preview":"`+link+`"}]`),
		`{"ts":"2.0","text":"\u0078oxe\u002d1234-deadbeef99"}`, messageJSON("3.5", "xa"+"pp-1-A01-22-deadbeef99"), messageJSON("3.6", "xw"+"fp-1-deadbeef99"), messageJSON("3.0", "u=f%3Ft%3Dxox"+"e%2D1234%2Ddeadbeef99"),
		messageJSON("4.0", strings.Repeat("a", 19_930)+" "+link), `{"url":"`+link+`"}`,
	).withFiles(exportFiles{"general/2024-01-02.json": `[{"url":"` + link}))
	rejected, err := a.Rejected(ctx, archive.Page{}, archive.Audience{})
	require.NoError(t, err)
	served, err := json.Marshal([]any{result, rejected, getVersions(t, a, "1.0"), getVersions(t, a, "2.0"), getVersions(t, a, "3.0"),
		getVersions(t, a, "3.5"), getVersions(t, a, "3.6"), getVersions(t, a, "4.0")})
	require.NoError(t, err)
	assert.NotContains(t, string(served), "deadbeef")
	assert.NotContains(t, string(served), "e-1234")
	assert.Contains(t, string(served), "xoxo-love boxoxm-lid")
	assert.Empty(t, searchText(t, a, archive.Query{Text: "deadbe", Mode: archive.Exact}), "a search could spell it out")
}

func TestThreadsAndContextStayInTheirConversation(t *testing.T) {
	reply := func(ts, thread string) string { return messageJSON(ts, ts, `"thread_ts":"`+thread+`"`) }
	first := newExport(reply("2.0", "1.0"), messageJSON("3.0", "3.0"), reply("10.0", "1.0")).withFiles(exportFiles{"books/2024-01-01.json": "[" + reply("4.0", "1.0") + "]"})
	_, result := buildArchive(t, first)
	assert.Equal(t, 2, result.Counts.MissingThreadParents)
	a, result := buildArchive(t, first, newExport(reply("1.0", "1.0")))
	assert.Equal(t, 1, result.Counts.MissingThreadParents)

	thread, err := a.Thread(ctx, archive.Lookup{ID: "archive://acme/C1/10.0", Page: archive.Page{Limit: 2}})
	require.NoError(t, err)
	assert.Equal(t, []string{"1.0", "2.0"}, getTexts(thread.Messages))
	assert.True(t, thread.ParentAvailable)
	thread, err = a.Thread(ctx, archive.Lookup{ID: "archive://acme/C1/1.0", Page: archive.Page{Offset: *thread.NextOffset}})
	require.NoError(t, err)
	assert.Equal(t, []string{"10.0"}, getTexts(thread.Messages))
	assert.Nil(t, thread.NextOffset)
	thread, err = a.Thread(ctx, archive.Lookup{ID: "archive://acme/C2/4.0"})
	require.NoError(t, err)
	assert.False(t, thread.ParentAvailable)

	around, err := a.Context(ctx, archive.Lookup{ID: "archive://acme/C1/3.0"}, 1, 1)
	require.NoError(t, err)
	assert.Equal(t, []string{"2.0", "3.0", "10.0"}, getTexts(around.Messages))
	assert.Equal(t, []any{around.Messages[1].ID, true, false}, []any{around.AnchorID, around.HasMoreBefore, around.HasMoreAfter})
	_, err = a.Context(ctx, archive.Lookup{ID: around.AnchorID}, 51, 0)
	assert.ErrorContains(t, err, "0 to 50")
}
