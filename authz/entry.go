package authz

import (
	"context"
	"slices"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/journal"
)

// The kinds of entry that an [Authorizer] writes. The Data of each is an *[EntryData], and those of
// one call share an ID. A bridge writes the same kinds, so "postern journal show" and "postern policy replay" read both.
const (
	// KindDecision has the Action, and the effect as its Outcome.
	KindDecision = audit.Decision
	// KindRequest says that Count approvals were requested, under the code in Key.
	KindRequest = audit.Card
	// KindVote has the Outcome "allow", "deny" or "refused". The entry's User is the voter.
	KindVote = audit.Vote
	// KindGrant ends a request. Its Outcome is "spent" if the action may be performed, and otherwise "denied", "expired" or "void".
	KindGrant = audit.Grant
)

// EntryData is the body of an entry. Read it with [journal.Record.Decode].
type EntryData = audit.Data

// A Sink stores entries. A [*journal.Writer] is one.
type Sink interface {
	// Append returns nil once the entries are durable.
	Append(ctx context.Context, entries ...journal.Entry) error
}

// JoinSinks returns a Sink that appends to each of sinks in order, and stops at the first error.
func JoinSinks(sinks ...Sink) Sink { return joinedSinks(slices.Clone(sinks)) }

type joinedSinks []Sink

func (sinks joinedSinks) Append(ctx context.Context, entries ...journal.Entry) error {
	for _, sink := range sinks {
		if err := sink.Append(ctx, entries...); err != nil {
			return err
		}
	}
	return nil
}
