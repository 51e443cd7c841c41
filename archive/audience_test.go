package archive_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
)

// withDays gives each directory one message, whose text is "in" and the directory's own name.
func (f exportFiles) withDays(directories ...string) exportFiles {
	for _, directory := range directories {
		f[directory+"/2024-01-01.json"] = "[" + messageJSON("1.0", "in "+directory[strings.LastIndex(directory, "/")+1:]) + ", 7]"
	}
	return f
}

func listReadableChannels(t *testing.T, a *archive.Archive, audience archive.Audience) string {
	var names []string
	hits := getTexts(searchText(t, a, archive.Query{Text: "in", Audience: audience}))
	assert.ElementsMatch(t, hits, getTexts(searchText(t, a, archive.Query{Text: "n ", Mode: archive.Exact, Audience: audience})))
	assert.ElementsMatch(t, hits, getTexts(searchText(t, a, archive.Query{Text: "i", Prefix: true, Audience: audience})))
	for _, text := range hits {
		names = append(names, strings.TrimPrefix(text, "in "))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func newWorkspaceExport() exportFiles {
	return exportFiles{
		"users.json": `[{"id":"U1","team_id":"T1"},{"id":"U2","team_id":"T1"},{"id":"GUEST","team_id":"T1","is_restricted":true},
			{"id":"FAR","team_id":"T2"},{"id":"GONE","team_id":"T1","deleted":true},{"id":"BOT","team_id":"T1","is_bot":true,"is_restricted":true}]`,
		"channels.json": `[{"id":"C1","name":"general","members":["U1","U2","BOT","GONE"]},{"id":"C2","name":"guests","members":["U1","GUEST"]},
			{"id":"C3","name":"shared","members":["U1"],"is_ext_shared":true},{"id":"C4","name":"flagged","is_private":true,"members":["U2"]}]`,
		"groups.json": `[{"id":"G1","name":"secret","members":["U1","FAR"]}]`,
		"dms.json":    `[{"id":"D1","members":["U1","U2"]}]`,
		"mpims.json":  `[{"id":"G2","name":"mpdm","members":["U1","U2","GUEST"]}]`,
	}.withDays("general", "guests", "shared", "flagged", "secret", "D1", "mpdm")
}

func TestAudienceAccess(t *testing.T) {
	a, _ := buildArchive(t, newWorkspaceExport())
	for audience, expected := range map[archive.Audience]string{
		{}:                                            "general guests shared",
		{Private: true}:                               "D1 flagged general guests mpdm secret shared",
		{Person: "U1"}:                                "general guests shared",
		{Person: "U2", Private: true}:                 "D1 flagged general guests mpdm shared",
		{Person: "GUEST", Private: true}:              "guests mpdm",
		{Person: "FAR", Private: true}:                "secret",
		{Person: "GONE", Private: true}:               "",
		{Person: "NOBODY", Private: true}:             "",
		{Channel: "C1", Private: true}:                "general guests shared",
		{Channel: "C2", Private: true}:                "guests",
		{Channel: "C3", Private: true}:                "shared",
		{Channel: "G1", Private: true}:                "secret",
		{Channel: "G1"}:                               "",
		{Channel: "D1", Private: true}:                "D1 general guests shared",
		{Channel: "G2", Private: true}:                "guests mpdm",
		{Channel: "NEW", Private: true}:               "",
		{Channel: "D1", Person: "FAR", Private: true}: "",
	} {
		assert.Equal(t, expected, listReadableChannels(t, a, audience), "%+v", audience)
	}
}

func TestPrivateDataDoesNotAffectPublicReads(t *testing.T) {
	everything := func(f exportFiles) string {
		dir := t.TempDir()
		ingestExports(t, dir, f.writeDirectory(t, "data"))
		a, l := openArchive(t, dir), archive.Lookup{ID: "archive://acme/G1/1.0"}
		status, err := a.Status(ctx, archive.Audience{})
		require.NoError(t, err)
		list, _ := a.Channels(ctx, archive.Page{}, archive.Audience{})
		rejected, _ := a.Rejected(ctx, archive.Page{}, archive.Audience{})
		_, byName := a.Search(ctx, archive.Query{Text: "in", Channel: "secret"})
		_, byAuthor := a.Search(ctx, archive.Query{Text: "in", Author: "mergerbot"})
		_, message := a.Message(ctx, l, true)
		_, thread := a.Thread(ctx, l)
		_, around := a.Context(ctx, l, 1, 1)
		failures := []string{}
		for _, err := range []error{byName, byAuthor, message, thread, around} {
			require.ErrorIs(t, err, archive.ErrNotFound)
			failures = append(failures, err.Error())
		}
		all, err := json.Marshal([]any{status.Counts, status.Coverage, status.Warnings, list, rejected, failures,
			searchText(t, a, archive.Query{Text: "general secret in", Mode: archive.Any})})
		require.NoError(t, err)
		return strings.ReplaceAll(string(all), status.Generation, "")
	}
	public := exportFiles{"users.json": newWorkspaceExport()["users.json"], "channels.json": newWorkspaceExport()["channels.json"]}.withDays("general", "guests", "shared")
	assert.Equal(t, everything(public), everything(newWorkspaceExport().withFiles(exportFiles{"secret/2025-01-01.json": `[{"ts":"99.0","text":"general","bot_id":"B1","username":"mergerbot"}]`})))
}

func TestAChannelOncePrivateStaysSoInAnyOrder(t *testing.T) {
	public := newExport(messageJSON("1.0", "in general"))
	private := public.withFiles(exportFiles{"channels.json": "[]", "groups.json": channels})
	for _, order := range [][]exportFiles{{public, private}, {private, public}} {
		a, _ := buildArchive(t, order...)
		assert.Empty(t, listReadableChannels(t, a, archive.Audience{}))
	}
}

func TestEnterpriseGridIsolatesWorkspaces(t *testing.T) {
	a, _ := buildArchive(t, exportFiles{
		"org_users.json": `[{"id":"W1","team_id":"E1"},{"id":"W2","team_id":"E1"}]`, "dms.json": `[{"id":"D1","members":["W1","W2"]}]`,
		"channels.json":             `[{"id":"C0","name":"all","members":["W1","W2"]}]`,
		"teams/eng/users.json":      `[{"id":"W1","team_id":"T1"}]`,
		"teams/sales/users.json":    `[{"id":"W2","team_id":"T2"}]`,
		"teams/eng/channels.json":   `[{"id":"C1","name":"general"},{"id":"C3","name":"builds"}]`,
		"teams/sales/channels.json": `[{"id":"C2","name":"general"}]`,
	}.withDays("D1", "all", "teams/eng/general", "teams/eng/builds", "teams/sales/general"))
	assert.Equal(t, "D1 all builds general general", listReadableChannels(t, a, archive.Audience{Private: true}))
	assert.Equal(t, "all builds general", listReadableChannels(t, a, archive.Audience{Person: "W1"}))
	assert.Equal(t, "all general", listReadableChannels(t, a, archive.Audience{Person: "W2"}))
}

func TestListPublicChannelsAndChannelIDsNeverWidenAccess(t *testing.T) {
	a, _ := buildArchive(t, newWorkspaceExport())
	for users, expected := range map[string]string{"U1 U2 BOT": "C1 C2 C3", "U2 GUEST": "C2", "U1 FAR": "", "U1 NOBODY": "", "U1 GONE": "", "": ""} {
		ids, err := a.ListPublicChannels(ctx, strings.Fields(users))
		require.NoError(t, err)
		assert.Equal(t, expected, strings.Join(ids, " "), users)
	}
	assert.Equal(t, []string{"in guests"}, getTexts(searchText(t, a, archive.Query{Text: "in", ChannelIDs: []string{"C2", "G1", "NEW", ""}})))
	assert.Empty(t, searchText(t, a, archive.Query{Text: "in", ChannelIDs: []string{}}))
}
