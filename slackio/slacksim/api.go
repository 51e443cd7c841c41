package slacksim

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Slack's tiers, in calls a minute.
const (
	tier1 = 1
	tier2 = 20
	tier3 = 50
	tier4 = 100
)

// A method returns its response, or an error name. It runs under s.mu.
type method struct {
	scope     string
	perMinute int
	run       func(*request) (any, string)
}

type request struct {
	Call
	token string
	fault Fault
	// needed and details are added to an error response.
	needed  string
	details []string
}

func (r *request) getArg(name string) string { return r.Args.Get(name) }

func (r *request) isArgTrue(name string) bool {
	return r.getArg(name) == "true" || r.getArg(name) == "1"
}

func (s *Server) listMethods() map[string]method {
	return map[string]method{
		"agents.sessions.setStatus":    {agentViewScope, tier3, s.agentsSessionsSetStatus},
		"auth.teams.list":              {"", tier2, s.authTeamsList},
		"apps.connections.open":        {"", tier3, s.connectionsOpen},
		"apps.icon.set":                {"", tier1, s.appsIconSet},
		"apps.manifest.create":         {"", tier1, s.appsManifestCreate},
		"apps.manifest.export":         {"", tier3, s.appsManifestExport},
		"apps.manifest.update":         {"", tier1, s.appsManifestUpdate},
		"auth.test":                    {"", 600, s.authTest},
		"bots.info":                    {"users:read", tier3, s.botsInfo},
		"chat.delete":                  {"chat:write", tier3, s.chatDelete},
		"chat.getPermalink":            {"", 600, s.chatGetPermalink},
		"chat.postEphemeral":           {"chat:write", tier4, s.chatPostEphemeral},
		"chat.postMessage":             {"chat:write", 60, s.chatPostMessage},
		"chat.update":                  {"chat:write", tier3, s.chatUpdate},
		"conversations.history":        {"", tier3, s.conversationsHistory},
		"conversations.info":           {"", tier3, s.conversationsInfo},
		"conversations.list":           {"", tier2, s.conversationsList},
		"conversations.members":        {"", tier4, s.conversationsMembers},
		"conversations.open":           {"im:write", tier3, s.conversationsOpen},
		"conversations.replies":        {"", tier3, s.conversationsReplies},
		"files.completeUploadExternal": {"files:write", tier4, s.filesComplete},
		"files.getUploadURLExternal":   {"files:write", tier4, s.filesGetUploadURL},
		"files.info":                   {"files:read", tier4, s.filesInfo},
		"pins.add":                     {"pins:write", tier2, s.pinsAdd},
		"pins.list":                    {"pins:read", tier2, s.pinsList},
		"pins.remove":                  {"pins:write", tier2, s.pinsRemove},
		"reactions.add":                {"reactions:write", tier3, s.reactionsAdd},
		"reactions.remove":             {"reactions:write", tier2, s.reactionsRemove},
		"usergroups.users.list":        {"usergroups:read", tier2, s.usergroupsUsersList},
		"users.conversations":          {"", tier3, s.conversationsList},
		"users.info":                   {"users:read", tier4, s.usersInfo},
		"users.list":                   {"users:read", tier2, s.usersList},
		"views.publish":                {"", tier4, s.viewsPublish},
		"views.open":                   {"", tier4, s.viewsOpen},
		"views.update":                 {"", tier4, s.viewsUpdate},
	}
}

func (s *Server) serveAPI(w http.ResponseWriter, hr *http.Request) {
	r, errorName := parseRequest(w, hr)
	if errorName != "" {
		writeJSON(w, http.StatusOK, r.newErrorResponse(errorName))
		return
	}
	r.fault = s.selectFault(r.Call)
	f := r.fault
	response, wait := s.applyCall(r, w.Header())
	if f.Delay > 0 {
		select {
		case <-time.After(f.Delay):
		case <-hr.Context().Done():
		}
	}
	switch {
	case f.Hangup:
		panic(http.ErrAbortHandler)
	case f.Status == http.StatusTooManyRequests || wait > 0:
		seconds := (max(wait, f.RetryAfter, 1) + time.Second - 1) / time.Second
		w.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
		writeJSON(w, http.StatusTooManyRequests, r.newErrorResponse("ratelimited"))
	case f.Status != 0:
		http.Error(w, http.StatusText(f.Status), f.Status)
	case f.Error != "":
		writeJSON(w, http.StatusOK, object{"ok": false, "error": f.Error})
	default:
		writeJSON(w, http.StatusOK, response)
	}
}

// applyCall locks s.mu and executes r now, later or never, as its fault specifies.
func (s *Server) applyCall(r *request, header http.Header) (response any, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.token == BotToken && !s.revoked {
		header.Set("X-OAuth-Scopes", strings.Join(s.scopes, ","))
	}
	switch f := r.fault; {
	case !f.replacesResponse() || f.Apply && f.ApplyAfter == 0:
		return s.runMethod(r)
	case f.ApplyAfter > 0:
		late := *r
		s.scheduleAfter(f.ApplyAfter, func() { s.runMethod(&late) })
	}
	return nil, 0
}

func (s *Server) runMethod(r *request) (response any, wait time.Duration) {
	m, known := s.api[r.Method]
	errorName := ""
	switch {
	case !known:
		errorName = "unknown_method"
	case r.token == "":
		errorName = "not_authed"
	case r.token != BotToken && r.token != AppToken && r.token != ConfigToken:
		errorName = "invalid_auth"
	case s.revoked:
		errorName = "token_revoked"
	case r.token != getRequiredToken(r.Method):
		errorName = "not_allowed_token_type"
	case m.scope != "":
		errorName = s.requireScope(r, m.scope)
	}
	if errorName == "" {
		if wait = s.takeQuota(r.Call, m.perMinute); wait > 0 {
			s.rateLimitedCount++
			return nil, wait
		}
		response, errorName = m.run(r)
	}
	if errorName != "" {
		return r.newErrorResponse(errorName), 0
	}
	return response, 0
}

func (s *Server) requireScope(r *request, scope string) string {
	if slices.Contains(s.scopes, scope) {
		return ""
	}
	r.needed = scope
	return "missing_scope"
}

func (r *request) newErrorResponse(name string) object {
	response := object{"ok": false, "error": name}
	if r.needed != "" {
		response["needed"] = r.needed
	}
	if r.details != nil {
		response["response_metadata"] = object{"messages": r.details}
	}
	return response
}

func parseRequest(w http.ResponseWriter, hr *http.Request) (*request, string) {
	r := &request{Call: Call{Method: hr.PathValue("method")}}
	r.token = strings.TrimPrefix(hr.Header.Get("Authorization"), "Bearer ")
	hr.Body = http.MaxBytesReader(w, hr.Body, 8<<20)
	if !strings.HasPrefix(hr.Header.Get("Content-Type"), "application/json") {
		if hr.ParseForm() != nil || readParts(hr) != nil {
			return r, "invalid_form_data"
		}
		r.Args = hr.Form
		r.token = cmp.Or(r.token, hr.PostForm.Get("token"))
		return r, ""
	}
	var fields map[string]json.RawMessage
	if body, err := io.ReadAll(hr.Body); err != nil || len(body) > 0 && json.Unmarshal(body, &fields) != nil {
		return r, "invalid_json"
	}
	r.Args = make(url.Values, len(fields))
	for name, raw := range fields {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		r.Args.Set(name, text)
	}
	return r, ""
}

func writeJSON(w http.ResponseWriter, status int, response any) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(encodeJSON(response))
}

// findVisibleChannel finds a conversation by id. A private one is visible only if the bot is a
// member.
func (s *Server) findVisibleChannel(id string) (*conversation, string) {
	c := s.channels[id]
	if c == nil || !c.member[BotUser] && (c.Private || c.DMUser != "") {
		return nil, "channel_not_found"
	}
	return c, ""
}

// findJoinedChannel finds a conversation that the bot is in.
func (s *Server) findJoinedChannel(id string) (*conversation, string) {
	c, errorName := s.findVisibleChannel(id)
	if errorName == "" && !c.member[BotUser] {
		return nil, "not_in_channel"
	}
	return c, errorName
}

// findWritableChannel finds a conversation that the bot can post in; a user's id means
// their DM.
func (s *Server) findWritableChannel(id string) (*conversation, string) {
	if s.users[id] != nil {
		id = s.getOrAddDM(id)
	}
	c, errorName := s.findJoinedChannel(id)
	if errorName == "" && c.Archived {
		return nil, "is_archived"
	}
	return c, errorName
}
