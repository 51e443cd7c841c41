package catalog

import (
	"slices"

	"github.com/postern/postern/archive/internal/export"
)

// ListReadable reports, by channel index, which conversations a may read. Index 0 is always false.
func (c *Catalog) ListReadable(a Audience) []bool {
	readable := make([]bool, len(c.Channels))
	target := c.ChannelByID[a.Channel]
	if a.Channel != "" && target == nil {
		return readable
	}
	var members []string
	if a.Channel != "" && !target.External {
		members = target.Members
	}
	allCanRead := c.NewGroupCheck(members)
	for i, ch := range c.Channels {
		readable[i] = i > 0 && (a.Private || ch.Kind == export.Public) &&
			(a.Person == "" || c.canRead(a.Person, ch)) &&
			(a.Channel == "" || ch == target || ch.Kind == export.Public && allCanRead(ch))
	}
	return readable
}

func (c *Catalog) isWorkspaceMember(id string, ch *Conversation) bool {
	p := c.PersonByID[id]
	return p != nil && slices.Contains(p.Homes, ch.Home)
}

func (c *Catalog) canRead(id string, ch *Conversation) bool {
	if p := c.PersonByID[id]; p != nil && p.Deleted {
		return false
	}
	return ch.Kind == export.Public && c.isWorkspaceMember(id, ch) || slices.Contains(ch.Members, id)
}

// Audience has the fields of archive.Audience.
type Audience struct {
	Person, Channel string
	Private         bool
}

// NewGroupCheck returns a function that reports whether all of userIDs, except bots and deactivated users,
// may read a public channel. It is false if no user remains.
func (c *Catalog) NewGroupCheck(userIDs []string) func(*Conversation) bool {
	members := slices.DeleteFunc(slices.Clone(userIDs), func(id string) bool {
		p := c.PersonByID[id]
		return id == "USLACKBOT" || p != nil && (p.Bot || p.Deleted)
	})
	allInWorkspace := map[string]bool{} // by Home
	return func(ch *Conversation) bool {
		all, known := allInWorkspace[ch.Home]
		if !known {
			all = !slices.ContainsFunc(members, func(id string) bool { return !c.isWorkspaceMember(id, ch) })
			allInWorkspace[ch.Home] = all
		}
		return len(members) > 0 && (all || !slices.ContainsFunc(members, func(id string) bool { return !c.canRead(id, ch) }))
	}
}
