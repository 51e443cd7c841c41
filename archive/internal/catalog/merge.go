package catalog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/archive/internal/export"
)

const (
	// unknownHome is a workspace that nobody belongs to. It cannot be a directory name.
	unknownHome = "/"
	// exportKind is the Conversation.MissingFrom for any source other than a sync.
	exportKind = "export"
)

// merger applies the lists of one source to a catalog.
type merger struct {
	*Catalog
	layout *export.Layout
	// keepsHomes is set for a sync of an organization. It does not tell which workspace its users and channels
	// belong to, so it may revoke their access to a workspace but does not grant it.
	keepsHomes bool
	// mayPredateSync is set for an export with no day after the latest sync, whose lists may be outdated.
	mayPredateSync bool
}

// Merge applies the lists of a later source, and returns the ids of the people whose names changed.
func (c *Catalog) Merge(l *export.Layout) (renamed []string) {
	c.Teams = export.Distinct(slices.Concat(c.Teams, l.Teams)...)
	m := merger{Catalog: c, layout: l}
	m.keepsHomes = l.IsSync && slices.ContainsFunc(c.Channels, func(ch *Conversation) bool { return ch.Home != "" && ch.Home != "." })
	m.mayPredateSync = !l.IsSync && slices.ContainsFunc(c.Exports, func(e export.Info) bool {
		startedAt := strings.TrimPrefix(e.Name, export.SyncNamePrefix)
		return e.Kind == export.SyncKind && l.LastDate <= startedAt[:min(len(startedAt), len(time.DateOnly))]
	})
	renamed = m.mergeUsers()
	for _, listed := range l.Conversations {
		m.mergeConversation(listed)
	}
	m.restrictMissingChannels()
	return renamed
}

func (m merger) mergeUsers() (renamed []string) {
	homes, previous := map[*Person][]string{}, map[*Person]Person{}
	for _, u := range m.layout.Users {
		if u.ID == "" {
			continue
		}
		p := m.PersonByID[u.ID]
		if p == nil {
			p = &Person{ID: u.ID, Index: len(m.People)}
			m.People, m.PersonByID[u.ID] = append(m.People, p), p
		}
		if _, exists := previous[p]; !exists { // an organization lists a user once for each workspace
			previous[p] = *p
		}
		names := export.Distinct(slices.Concat([]string{export.Redact(u.Profile.Display), export.Redact(u.Profile.Real), export.Redact(u.Real), export.Redact(u.Name)}, p.Names)...)
		if !slices.Equal(names, p.Names) {
			renamed = append(renamed, p.ID)
		}
		onlyRevokes := m.mayPredateSync && previous[p].Listed
		if !u.Guest && !u.SingleChannel && !u.External && (!onlyRevokes || slices.Contains(previous[p].Homes, u.Home)) {
			if homes[p] = export.Distinct(append(homes[p], u.Home)...); m.keepsHomes {
				homes[p] = p.Homes
			}
		}
		p.Listed, p.Names, p.Homes, p.Bot, p.Deleted = true, names, homes[p], u.Bot, u.Deleted || onlyRevokes && p.Deleted
	}
	for _, p := range m.People { // a sync lists every member of a workspace
		if _, isListed := previous[p]; !isListed && m.layout.IsSync && !m.keepsHomes {
			p.Homes = nil
		}
	}
	return renamed
}

func (m merger) mergeConversation(listed export.Conversation) {
	ch, isSync := m.ChannelByID[listed.ID], m.layout.IsSync
	if ch == nil {
		ch = &Conversation{ID: listed.ID, Kind: export.Public, Index: len(m.Channels)}
		m.Channels, m.ChannelByID[ch.ID] = append(m.Channels, ch), ch
	}
	// A conversation that was listed as private never reverts to public, so the order of sources cannot expose it.
	switch {
	case listed.IM:
		ch.Kind, ch.MissingFrom = export.DM, ""
	case listed.MPIM:
		ch.Kind, ch.MissingFrom = export.GroupDM, ""
	case listed.Kind != export.Public:
		ch.Kind, ch.MissingFrom = listed.Kind, ""
	case listed.Private:
		ch.Kind, ch.MissingFrom = export.Private, ""
	case ch.MissingFrom == exportKind || ch.MissingFrom != "" && isSync:
		ch.Kind, ch.MissingFrom = export.Public, ""
	}
	ch.Aliases = export.Distinct(slices.Concat(ch.Aliases, listed.Previous, []string{listed.Name})...)
	if m.keepsHomes {
		listed.Home = cmp.Or(ch.Home, unknownHome)
	}
	// Exports may omit is_ext_shared, so only a sync clears it.
	ch.External = listed.External || ch.External && !isSync
	ch.Name, ch.Home = cmp.Or(listed.Name, ch.Name, ch.ID), listed.Home
	if !m.mayPredateSync || !ch.Synced {
		ch.Members, ch.Synced = listed.Members, isSync
	}
}

// restrictMissingChannels makes private each public channel that the source lacks although it lists all the
// public channels of that workspace. A sync does, and so does an export that has the general channel.
func (m merger) restrictMissingChannels() {
	isSync := m.layout.IsSync
	isListed, isComplete := map[string]bool{}, map[string]bool{".": isSync && !m.keepsHomes} // by id, and by home
	for _, listed := range m.layout.Conversations {
		if isListed[listed.ID] = true; listed.General || isSync {
			isComplete[m.ChannelByID[listed.ID].Home] = true
		}
	}
	for _, ch := range m.Channels {
		switch {
		case isListed[ch.ID] || !isComplete[ch.Home] || m.mayPredateSync && ch.Synced:
		case isSync && (ch.Kind == export.Public || ch.MissingFrom != ""):
			ch.Kind, ch.MissingFrom = export.Private, export.SyncKind
		case ch.Kind == export.Public:
			ch.Kind, ch.MissingFrom = export.Private, exportKind
		}
	}
}
