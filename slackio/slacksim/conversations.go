package slacksim

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func (s *Server) authTest(*request) (any, string) {
	response := object{
		"ok": true, "url": s.base + "/", "team": "Simulated", "team_id": TeamID,
		"user": s.cfg.BotName, "user_id": BotUser, "bot_id": BotID, "is_enterprise_install": false,
	}
	if s.cfg.Enterprise != "" {
		response["enterprise_id"] = s.cfg.Enterprise
	}
	if s.cfg.OrgWide {
		response["team_id"], response["is_enterprise_install"] = s.cfg.Enterprise, true
	}
	return response, ""
}

func (s *Server) authTeamsList(r *request) (any, string) {
	return selectPage(r, s.pageSize(r), "teams", []object{{"id": TeamID, "name": "Simulated"}})
}

func (s *Server) botsInfo(r *request) (any, string) {
	for _, u := range s.users {
		if u.Bot != "" && u.Bot == r.getArg("bot") {
			return object{"ok": true, "bot": object{"id": u.Bot, "name": u.Name, "app_id": u.App, "user_id": u.ID}}, ""
		}
	}
	return nil, "bot_not_found"
}

func (s *Server) usersInfo(r *request) (any, string) {
	u := s.users[r.getArg("user")]
	if u == nil {
		return nil, "user_not_found"
	}
	return object{"ok": true, "user": encodeUser(u)}, ""
}

// usersList omits the users of other workspaces.
func (s *Server) usersList(r *request) (any, string) {
	var members []object
	for _, id := range slices.Sorted(maps.Keys(s.users)) {
		if u := s.users[id]; u.Team == TeamID && !u.Webhook {
			members = append(members, encodeUser(u))
		}
	}
	return selectPage(r, s.pageSize(r), "members", members)
}

func encodeUser(u *User) object {
	user := object{
		"id": u.ID, "team_id": u.Team, "name": u.Name, "real_name": u.Name, "is_bot": u.Bot != "",
		"profile": object{"display_name": u.Name, "real_name": u.Name},
	}
	if u.Enterprise != "" {
		user["enterprise_user"] = object{"id": u.ID, "enterprise_id": u.Enterprise}
	}
	return user
}

func (s *Server) usergroupsUsersList(r *request) (any, string) {
	members, ok := s.groups[r.getArg("usergroup")]
	if !ok {
		return nil, "no_such_subteam"
	}
	return object{"ok": true, "users": members}, ""
}

// findReadableChannel finds a conversation and checks its scope, "read" or "history".
func (s *Server) findReadableChannel(r *request, access string) (*conversation, string) {
	find := s.findVisibleChannel
	if access == "history" {
		find = s.findJoinedChannel
	}
	c, errorName := find(r.getArg("channel"))
	if errorName != "" {
		return nil, errorName
	}
	_, scope := c.getType()
	return c, s.requireScope(r, scope+":"+access)
}

func (c *conversation) toWire() object {
	if c.DMUser != "" {
		return object{"id": c.ID, "is_im": true, "user": c.DMUser, "is_ext_shared": c.Shared}
	}
	return object{
		"id": c.ID, "name": c.Name, "is_channel": true, "is_private": c.Private, "is_archived": c.Archived,
		"is_shared": c.Shared, "is_ext_shared": c.Shared, "is_member": c.member[BotUser],
	}
}

func (s *Server) conversationsInfo(r *request) (any, string) {
	c, errorName := s.findReadableChannel(r, "read")
	if errorName != "" {
		return nil, errorName
	}
	return object{"ok": true, "channel": c.toWire()}, ""
}

func (s *Server) conversationsOpen(r *request) (any, string) {
	if s.users[r.getArg("users")] == nil {
		return nil, "user_not_found"
	}
	return object{"ok": true, "channel": object{"id": s.getOrAddDM(r.getArg("users"))}}, ""
}

func (s *Server) conversationsMembers(r *request) (any, string) {
	c, errorName := s.findReadableChannel(r, "read")
	if errorName != "" {
		return nil, errorName
	}
	return selectPage(r, s.pageSize(r), "members", c.Members)
}

// conversationsList also serves users.conversations, which lists only those
// that the user is in.
func (s *Server) conversationsList(r *request) (any, string) {
	if s.cfg.OrgWide && r.getArg("team_id") == "" {
		return nil, "missing_argument"
	}
	scopes := map[string]string{"public_channel": "channels", "private_channel": "groups", "im": "im", "mpim": "mpim"}
	requested := map[string]bool{}
	for kind := range strings.SplitSeq(cmp.Or(r.getArg("types"), "public_channel"), ",") {
		if scopes[kind] == "" {
			return nil, "invalid_types"
		}
		if errorName := s.requireScope(r, scopes[kind]+":read"); errorName != "" {
			return nil, errorName
		}
		requested[scopes[kind]] = true
	}
	var list []object
	for _, c := range s.order {
		_, scope := c.getType()
		_, hidden := s.findVisibleChannel(c.ID)
		absent := r.Method == "users.conversations" && !c.member[cmp.Or(r.getArg("user"), BotUser)]
		if !requested[scope] || hidden != "" || absent || c.Archived && r.isArgTrue("exclude_archived") {
			continue
		}
		item := c.toWire()
		if r.Method == "users.conversations" {
			delete(item, "is_member")
		}
		list = append(list, item)
	}
	return selectPage(r, s.pageSize(r), "channels", list)
}

func (s *Server) pageSize(r *request) int {
	limit, _ := strconv.Atoi(r.getArg("limit"))
	if limit <= 0 {
		limit = 100
	}
	return min(limit, cmp.Or(s.cfg.PageSize, 999))
}

func newCursor(at string) string { return base64.StdEncoding.EncodeToString([]byte("next:" + at)) }

func (r *request) parseCursor() (at string, ok bool) {
	if r.getArg("cursor") == "" {
		return "", true
	}
	raw, _ := base64.StdEncoding.DecodeString(r.getArg("cursor"))
	return strings.CutPrefix(string(raw), "next:")
}

func selectPage[T any](r *request, size int, field string, all []T) (any, string) {
	at, ok := r.parseCursor()
	from, err := strconv.Atoi(cmp.Or(at, "0"))
	if !ok || err != nil || from < 0 || from > len(all) {
		return nil, "invalid_cursor"
	}
	to, next := min(from+size, len(all)), ""
	if to < len(all) {
		next = newCursor(strconv.Itoa(to))
	}
	return object{"ok": true, field: append([]T{}, all[from:to]...), "response_metadata": object{"next_cursor": next}}, ""
}

// parseBound returns the ts argument name, padded to the fixed width that sorts as a string.
func (r *request) parseBound(name string) (ts string, ok bool) {
	if r.getArg(name) == "" || r.getArg(name) == "0" {
		return "", true
	}
	whole, fraction, _ := strings.Cut(r.getArg(name), ".")
	if len(whole) > 10 || strings.Trim(whole+fraction, "0123456789") != "" {
		return "", false
	}
	return strings.Repeat("0", 10-len(whole)) + whole + "." + (fraction + "000000")[:6], true
}

// filterByBounds narrows a list to the call's oldest and latest.
func (r *request) filterByBounds(list []*Message) ([]*Message, string) {
	oldest, ok := r.parseBound("oldest")
	if !ok {
		return nil, "invalid_ts_oldest"
	}
	latest, ok := r.parseBound("latest")
	if !ok {
		return nil, "invalid_ts_latest"
	}
	from, found := searchByTS(list, oldest)
	if found && !r.isArgTrue("inclusive") {
		from++
	}
	list = list[from:]
	if latest == "" {
		return list, ""
	}
	to, found := searchByTS(list, latest)
	if found && r.isArgTrue("inclusive") {
		to++
	}
	return list[:to], ""
}

// conversationsHistory pages from the newest back, and holds no replies.
func (s *Server) conversationsHistory(r *request) (any, string) {
	c, errorName := s.findReadableChannel(r, "history")
	if errorName != "" {
		return nil, errorName
	}
	list, errorName := r.filterByBounds(c.top)
	at, ok := r.parseCursor()
	if errorName != "" || !ok {
		return nil, cmp.Or(errorName, "invalid_cursor")
	}
	if at != "" {
		to, _ := searchByTS(list, at)
		list = list[:to]
	}
	from, next := max(0, len(list)-s.pageSize(r)), ""
	if from > 0 {
		next = newCursor(list[from].TS)
	}
	page := slices.Clone(list[from:])
	slices.Reverse(page)
	return s.messagePage(r, c, page, next), ""
}

// conversationsReplies pages from the oldest on. Every page begins with the
// root, whatever the bounds.
func (s *Server) conversationsReplies(r *request) (any, string) {
	c, errorName := s.findReadableChannel(r, "history")
	if errorName != "" {
		return nil, errorName
	}
	root := c.byTS[r.getArg("ts")]
	if root == nil {
		return nil, "thread_not_found"
	}
	list, errorName := r.filterByBounds(c.replies[root.TS])
	at, ok := r.parseCursor()
	if errorName != "" || !ok {
		return nil, cmp.Or(errorName, "invalid_cursor")
	}
	from, _ := searchByTS(list, at)
	to, next := min(from+s.pageSize(r), len(list)), ""
	if to < len(list) {
		next = newCursor(list[to].TS)
	}
	return s.messagePage(r, c, append([]*Message{root}, list[from:to]...), next), ""
}

func (s *Server) messagePage(r *request, c *conversation, page []*Message, next string) object {
	messages := make([]*wireMessage, len(page))
	for i, m := range page {
		messages[i] = s.toWireMessage(c, m, r.isArgTrue("include_all_metadata"))
	}
	return object{"ok": true, "messages": messages, "has_more": next != "", "response_metadata": object{"next_cursor": next}}
}
