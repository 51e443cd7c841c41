package slacksim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A User is a person or, with Bot set, another app's bot.
type User struct {
	ID, Name string
	// Team is the user's workspace. Empty means [TeamID]. Any other makes the user external,
	// unless Enterprise equals [Config.Enterprise].
	Team, Enterprise string
	// Bot and App are the bot id and the app id that the user's messages carry.
	Bot, App string
	// Webhook makes a bot's messages carry no user, as an incoming webhook's do.
	Webhook bool
}

// A Channel is a conversation.
type Channel struct {
	ID, Name string
	// Shared means shared with another organisation.
	Private, Shared bool
	// Archived makes posts fail with is_archived.
	Archived bool
	// Members may be empty: a user joins by posting.
	Members []string
	// WithoutBot keeps the bot out until [Server.Invite].
	WithoutBot bool
	// DMUser is the other side, if this is a DM with the bot.
	DMUser string
}

type conversation struct {
	Channel
	member     map[string]bool
	top        []*Message // in order of ts, as are the replies
	replies    map[string][]*Message
	byTS       map[string]*Message
	ephemerals []Message
	pins       []string
}

// AddUser adds or replaces u and returns its ID, which is generated if u.ID is empty. A user who
// posts without being added is created as an internal user.
func (s *Server) AddUser(u User) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addUser(u).ID
}

func (s *Server) addUser(u User) *User {
	if u.ID == "" {
		u.ID = s.newID("U")
	}
	u.Name = cmp.Or(u.Name, strings.ToLower(u.ID))
	u.Team = cmp.Or(u.Team, TeamID)
	if u.Team == TeamID {
		u.Enterprise = s.cfg.Enterprise
	}
	s.users[u.ID] = &u
	return &u
}

func (s *Server) getOrAddUser(id string) *User {
	if u := s.users[id]; u != nil {
		return u
	}
	return s.addUser(User{ID: id})
}

// Users returns everyone, the bot too, in order of id.
func (s *Server) Users() []User {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]User, 0, len(s.users))
	for _, u := range s.users {
		all = append(all, *u)
	}
	slices.SortFunc(all, func(a, b User) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// AddGroup adds or replaces a user group.
func (s *Server) AddGroup(id string, members ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups[id] = append([]string{}, members...)
}

// AddChannel adds c and returns its ID, which is generated if c.ID is empty. Adding an ID again
// replaces the settings and keeps the messages.
func (s *Server) AddChannel(c Channel) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addChannel(c).ID
}

func (s *Server) addChannel(c Channel) *conversation {
	if c.ID == "" {
		c.ID = s.newID("C")
	}
	ch := s.channels[c.ID]
	if ch == nil {
		ch = &conversation{replies: map[string][]*Message{}, byTS: map[string]*Message{}}
		s.channels[c.ID] = ch
		s.order = append(s.order, ch)
	}
	ch.Channel, ch.member = c, map[string]bool{}
	ch.Members = nil
	if c.DMUser == "" {
		ch.Name = cmp.Or(c.Name, strings.ToLower(c.ID))
	} else {
		s.dms[c.DMUser] = c.ID
		ch.addMember(s.getOrAddUser(c.DMUser).ID)
	}
	for _, id := range c.Members {
		ch.addMember(s.getOrAddUser(id).ID)
	}
	if !c.WithoutBot {
		ch.addMember(BotUser)
	}
	return ch
}

func (c *conversation) addMember(user string) {
	if !c.member[user] {
		c.member[user] = true
		c.Members = append(c.Members, user)
	}
}

// getType returns the conversation's channel_type and the prefix of its scopes.
func (c *conversation) getType() (channelType, scope string) {
	switch {
	case c.DMUser != "":
		return "im", "im"
	case c.Private:
		return "group", "groups"
	}
	return "channel", "channels"
}

// Channels returns every conversation, in the order they were added.
func (s *Server) Channels() []Channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Channel, len(s.order))
	for i, c := range s.order {
		all[i] = c.Channel
		all[i].Members, all[i].WithoutBot = slices.Clone(c.Members), !c.member[BotUser]
	}
	return all
}

// DM returns the id of the user's DM with the bot.
func (s *Server) DM(user string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getOrAddDM(user)
}

func (s *Server) getOrAddDM(user string) string {
	if id := s.dms[user]; id != "" {
		return id
	}
	return s.addChannel(Channel{ID: s.newID("D"), DMUser: user, Shared: s.isExternalUser(s.getOrAddUser(user))}).ID
}

func (s *Server) isExternalUser(u *User) bool {
	return u.Team != TeamID && (u.Enterprise == "" || u.Enterprise != s.cfg.Enterprise)
}

// Invite has a user add the bot to a channel.
func (s *Server) Invite(channel, inviter string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustChannel(channel)
	c.addMember(s.getOrAddUser(inviter).ID)
	c.addMember(BotUser)
	s.announceBotJoin(c, inviter)
}

func (s *Server) announceBotJoin(c *conversation, inviter string) {
	s.emitEvent(c, object{
		"type": "member_joined_channel", "user": BotUser, "channel": c.ID, "channel_type": "C",
		"team": TeamID, "inviter": inviter, "event_ts": s.newTS(),
	}, Fault{})
	s.publishMessage(c, &Message{User: BotUser, Subtype: "channel_join", Text: Mention + " has joined the channel"}, Fault{})
}

// Kick removes a user, or with [BotUser] the bot, from a channel.
func (s *Server) Kick(channel, user string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustChannel(channel)
	delete(c.member, user)
	c.Members = slices.DeleteFunc(c.Members, func(id string) bool { return id == user })
}

func (s *Server) mustChannel(id string) *conversation {
	c := s.channels[id]
	if c == nil {
		panic(fmt.Sprintf("slacksim: no channel %q; add it with AddChannel or DM", id))
	}
	return c
}
