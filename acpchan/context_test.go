package acpchan_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/threadtools"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

const (
	otherChannel = "C0OTHER"
	twoChannels  = `"channels": {"C0OPS": {"requireMention": true, "allowFrom": ["U0OWNER", "U0MEMBER"]}, "C0OTHER": {"requireMention": true, "allowFrom": ["U0OWNER"]}}`
)

func (s *fixture) addOtherChannel() {
	s.AddChannel(slacksim.Channel{ID: otherChannel, Name: "other", Members: []string{owner}})
	s.Say(otherChannel, owner, "from the other channel")
	s.WriteAccess(twoChannels)
}

func (s *fixture) getMCPServer(n int) object {
	return s.fake.Calls("session/new")[n].Params["mcpServers"].([]any)[0].(object)
}

func (s *fixture) getAccessToken(n int) string {
	return s.fake.Calls("session/new")[n].Params["_meta"].(object)["io.github.bkrabach.conversation"].(object)["grant"].(string)
}

// connectTools starts the relay as the first session was told to.
func (s *fixture) connectTools() *mcp.ClientSession {
	relay := exec.Command(s.getMCPServer(0)["command"].(string), s.getMCPServer(0)["args"].([]any)[0].(string))
	for _, v := range s.getMCPServer(0)["env"].([]any) {
		relay.Env = append(relay.Env, fmt.Sprint(v.(object)["name"], "=", v.(object)["value"]))
	}
	tools, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(s.Ctx, &mcp.CommandTransport{Command: relay}, nil)
	require.NoError(s.T, err)
	s.T.Cleanup(func() { _ = tools.Close() })
	return tools
}

func TestTheContextToolsSeeOneConversationThroughTheRelay(t *testing.T) {
	s, calls := newManualFixture(t, nil)
	s.cfg.Relay = []string{s.fake.Command[0], "relay"}
	s.cfg.Search = func(_ context.Context, query string, channels []string, _ int) ([]acpchan.ArchiveMessage, error) {
		return []acpchan.ArchiveMessage{{Channel: posterntest.Channel, User: member, Text: fmt.Sprint(query, channels)},
			{Channel: posterntest.Channel, User: posterntest.UnknownUser, Text: "intruding"}, {Channel: otherChannel, User: owner, Text: "from the other channel"}}, nil
	}
	s.addOtherChannel()
	parent := s.Say(posterntest.Channel, member, "the parent")
	s.Reply(parent, posterntest.UnknownUser, "intruding")
	s.startBridge().replyWithMention(parent, owner, "find the Needle")
	c := <-calls
	tools := s.connectTools()
	use := func(name string, args object) string {
		result, err := tools.CallTool(s.Ctx, &mcp.CallToolParams{Name: "slack_" + name, Arguments: args})
		require.NoError(t, err)
		text := result.Content[0].(*mcp.TextContent).Text
		assert.NotContains(t, text, "intruding")
		assert.NotContains(t, text, "from the other")
		return text
	}
	assert.Regexp(t, `the parent.*"url":"http.*Needle.*"complete":true,"hidden":1`, use("context_read", object{}))
	c.Update("tool_call", object{"toolCallId": "1", "title": "postern_slack_context_read", "status": "completed"})
	assert.NotContains(t, use("context_search", object{"query": "needle"}), "the parent")
	assert.Contains(t, use("context_orientation", object{}), `"parent":{`)
	assert.NotContains(t, use("context_list", object{}), otherChannel)
	assert.Contains(t, use("context_read", object{"conversation_id": otherChannel}), "cannot be read")
	assert.Regexp(t, `old\[C0OPS\].*"hidden":1`, use("archive_search", object{"query": "old"}))
	assert.Contains(t, use("archive_search", object{"query": "old", "conversation_id": otherChannel}), "cannot be read")
	c.Say("a reply")
	s.WaitUntil("the reply is known to be delivered", func() bool { return strings.Contains(use("delivery_status", object{}), `"delivered"`) })
	assert.Contains(t, use("follow_up", object{"after_seconds": 1, "goal": "brief"}), "from 5 to 3600")
	assert.Contains(t, use("follow_up", object{"after_seconds": 5, "goal": "brief"}), "scheduled")
	c.Write(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"stopReason":"end_turn"}}`+"\n", c.ID))
	<-calls
	assert.Contains(t, s.getPrompt(1), "the follow-up that you scheduled")
	waitForTurns(s.Fixture, 2)
	assert.Contains(t, use("context_read", object{}), "no turn is running")
	assert.Empty(t, s.ReadJournal(audit.Tool), "a context tool is not counted as unasked")
}

func TestAnAgentThatSharesItsToolsReadsOnlyWithAConversationsKey(t *testing.T) {
	s, calls := newManualFixture(t, object{"agentInfo": object{"name": "OpenCode"}})
	s.cfg.Relay = []string{s.fake.Command[0], "relay"}
	s.startBridge().Ask(member, "apple")
	<-calls
	s.Ask(member, "pear")
	<-calls
	assert.Empty(t, s.fake.Calls("session/new")[1].Params["mcpServers"])
	tools := s.connectTools()
	for key, expected := range map[string]string{findWordsAfter(s.getPrompt(0), "conversation_key")[0]: "apple", findWordsAfter(s.getPrompt(1), "conversation_key")[0]: "pear", s.getAccessToken(0): "must be the one"} {
		result, err := tools.CallTool(s.Ctx, &mcp.CallToolParams{Name: "slack_context_read", Arguments: object{"conversation_key": key}})
		require.NoError(t, err)
		assert.Contains(t, result.Content[0].(*mcp.TextContent).Text, expected)
	}
	_, err := s.fake.Calls("session/prompt")[0].Request("fs/write_text_file", nil)
	assert.ErrorContains(t, err, "-32601")
	for _, c := range s.fake.Calls("session/prompt") {
		c.Exit()
	}
}

func TestAQueryReachesOnlyWhatItsGrantOrTheOwnerMayRead(t *testing.T) {
	s := newFixture(t, script{Prompt: echoPrompt, Initialize: withCapabilities(object{"mcpCapabilities": object{"http": true}})})
	s.addOtherChannel()
	operator := httptest.NewServer(s.startBridge().agent.ContextHandler())
	defer operator.Close()
	post := func(url, token, body string) string {
		req, err := http.NewRequestWithContext(s.Ctx, http.MethodPost, url+"/context/v1/query", strings.NewReader(body))
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := operator.Client().Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return fmt.Sprint(resp.StatusCode, " ", string(answer))
	}
	query := func(operation, accessToken, channel string) string {
		return fmt.Sprintf(`{"operation":%q,"access":{"mode":%q,"grant":%q},"conversation_id":%q}`, operation, map[bool]string{true: "owner", false: "grant"}[accessToken == ""], accessToken, channel)
	}
	assert.Regexp(t, "^403 .*send one first", post(operator.URL, "", query("list", "", "")))
	s.WaitForReply(s.Ask(owner, "in a channel"), "heard")
	s.WaitForReply(s.Say(s.DM(owner), owner, "in private"), "heard")
	local, group, dm := strings.TrimSuffix(s.getMCPServer(0)["url"].(string), "/mcp"), s.getAccessToken(0), s.getAccessToken(1)

	assert.Regexp(t, `^200 .*"conversation_id":"C0OPS","owner":false`, post(local, group, query("authorize", group, "")))
	assert.Regexp(t, "^200 .*in a channel", post(local, group, query("read", group, "")))
	assert.Regexp(t, "^403", post(local, group, query("read", group, otherChannel)))
	assert.Regexp(t, "^403", post(local, group, query("read", group, s.DM(owner))))
	assert.Regexp(t, "^403", post(local, group, query("read", dm, otherChannel)))
	assert.Regexp(t, "^403", post(local, group, query("read", "", otherChannel)))
	assert.Regexp(t, "^401", post(local, "", query("read", group, "")))
	assert.Regexp(t, "^400", post(local, group, query("write", group, "")))
	assert.Regexp(t, "^400", post(local, group, query("search", group, "")))
	assert.Regexp(t, "^400", post(local, group, "["))
	assert.Regexp(t, "^200 .*from the other channel", post(local, dm, query("read", dm, otherChannel)))
	assert.Regexp(t, "^200 .*from the other channel", post(operator.URL, "", query("read", "", otherChannel)))
	assert.Regexp(t, "^403", post(operator.URL, "", query("read", "made-up", "")))
	s.Kick(otherChannel, owner)
	assert.Regexp(t, "^403", post(local, dm, query("read", dm, otherChannel)))
	s.WaitForReply(s.Say(s.DM(owner), owner, "!clear"), "Cleared")
	assert.Regexp(t, "^401", post(local, dm, query("list", dm, "")))
}

func TestToolResultsAndQueriesAreRedacted(t *testing.T) {
	s, calls := newManualFixture(t, nil)
	s.cfg.Relay = []string{s.fake.Command[0], "relay"}
	s.cfg.Search = func(_ context.Context, query string, _ []string, _ int) ([]acpchan.ArchiveMessage, error) {
		if query == "fail" {
			return nil, fmt.Errorf("bad token %s", slacksim.BotToken)
		}
		// The token straddles the truncation at 800 bytes.
		return []acpchan.ArchiveMessage{{Channel: posterntest.Channel, User: member, Text: strings.Repeat(" ", 790) + slacksim.BotToken}}, nil
	}
	parent := s.Say(posterntest.Channel, member, "the token is "+slacksim.BotToken)
	s.startBridge().replyWithMention(parent, owner, "hello")
	c := <-calls
	defer c.Exit()
	tools := s.connectTools()
	for _, params := range []*mcp.CallToolParams{{Name: "slack_context_read", Arguments: object{}}, {Name: "slack_context_orientation", Arguments: object{}},
		{Name: "slack_archive_search", Arguments: object{"query": "old"}}, {Name: "slack_archive_search", Arguments: object{"query": "fail"}}} {
		result, err := tools.CallTool(s.Ctx, params)
		require.NoError(t, err)
		assert.Regexp(t, `token |"text":" +\S`, result.Content[0].(*mcp.TextContent).Text, params)
		assert.NotContains(t, result.Content[0].(*mcp.TextContent).Text, "xoxb", params)
	}
	_, err := tools.CallTool(s.Ctx, &mcp.CallToolParams{Name: "slack_context_search", Arguments: object{"query": strings.Repeat("a", 70_000)}})
	require.ErrorContains(t, err, "exceeds 64 KiB")

	response := httptest.NewRecorder()
	s.agent.ContextHandler().ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/context/v1/query",
		strings.NewReader(fmt.Sprintf(`{"operation":"read","access":{"mode":"grant","grant":%q}}`, s.getAccessToken(0)))))
	assert.Contains(t, response.Body.String(), "the token is")
	assert.NotContains(t, response.Body.String(), "xoxb")
}

func TestHistoryNamesFilesThatTheAgentCanFetchAndSearchCoversReplies(t *testing.T) {
	s, calls := newManualFixture(t, nil)
	s.cfg.Relay = []string{s.fake.Command[0], "relay"}
	other := s.Say(posterntest.Channel, member, "an earlier thread")
	inOther := s.Reply(other, owner, "the needle", slacksim.WithFile("a.pdf", []byte("%PDF-1.4")))
	parent := s.Say(posterntest.Channel, member, "", slacksim.WithFile("notes.txt", []byte("file content")))
	s.startBridge().replyWithMention(parent, owner, "read it", slacksim.WithVoiceClip("spoken words"))
	<-calls
	assert.Regexp(t, `(?s)"name":"notes.txt".*spoken words`, s.getPrompt(0))
	assert.NotContains(t, s.getPrompt(0), "files-pri")
	tools := s.connectTools()
	call := func(name string, args object) string {
		result, err := tools.CallTool(s.Ctx, &mcp.CallToolParams{Name: "slack_context_" + name, Arguments: args})
		require.NoError(t, err)
		return threadtools.FormatJSON(result.Content)
	}
	assert.Contains(t, call("file", object{"message_id": parent.TS, "file_id": parent.Files[0].ID}), "file content")
	assert.Contains(t, call("file", object{"message_id": inOther.TS, "thread_id": other.TS, "file_id": inOther.Files[0].ID}), `"blob":"JVBERi0xLjQ="`)
	assert.Contains(t, call("file", object{"message_id": parent.TS, "file_id": inOther.Files[0].ID}), "has no file")
	search := object{"conversation_id": posterntest.Channel, "query": "needle"}
	assert.Regexp(t, `the needle.*a\.pdf.*complete\\":true`, call("search", search))

	hidden := s.Say(posterntest.Channel, posterntest.UnknownUser, "", slacksim.WithFile("hidden.txt", []byte("x")))
	assert.Contains(t, call("file", object{"message_id": hidden.TS, "file_id": hidden.Files[0].ID}), "no such message")
	assert.Contains(t, call("search", search), `complete\":false`, "a hidden message may have replies")
}
