package archive

import (
	"context"
	"slices"
)

// Audience identifies for whom a read is made. Conversations that it may not read are absent from results,
// counts, errors and scores. Membership is that of the latest source that lists the conversation. The zero
// value reads every public channel.
type Audience struct {
	// Person is a user id. It restricts the read to the conversations that the user is a
	// member of and, unless the user is a guest or external,
	// the workspace's public channels. Empty applies no restriction.
	Person string `json:"person,omitempty"`
	// Channel is a conversation id. It restricts the read to that conversation and the public
	// channels that all its members may read. An unknown conversation reads nothing.
	// Empty applies no restriction.
	Channel string `json:"channel,omitempty"`
	// Private includes private channels and DMs, subject to Person and Channel.
	Private bool `json:"private,omitempty"`
}

// isOperator reports whether a may read everything, including edited and deleted text, and records that
// belong to no conversation.
func (a Audience) isOperator() bool { return a == Audience{Private: true} }

// ListPublicChannels returns the ids of the public channels that all the given users may read, as of the
// latest source. Bots are ignored. The result is empty if there is no other user, or one is unknown or deactivated.
func (a *Archive) ListPublicChannels(ctx context.Context, userIDs []string) (ids []string, err error) {
	_, err = runRead(ctx, a, Audience{}, "", func(v *readView) (*struct{}, error) {
		if slices.ContainsFunc(userIDs, func(id string) bool { p := v.PersonByID[id]; return p != nil && p.Deleted && !p.Bot }) {
			return nil, nil // reactivated since the latest source, with unknown rights
		}
		allCanRead := v.NewGroupCheck(userIDs)
		for i, ch := range v.Channels {
			if v.readable[i] && allCanRead(ch) {
				ids = append(ids, ch.ID)
			}
		}
		return nil, nil
	})
	return ids, err
}
