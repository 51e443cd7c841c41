// Package state declares everything that the pipeline stores: the structs, the
// tables that hold them, and the keys.
//
// The JSON tags and the keys are a stored format. Renaming a Go field is safe;
// changing a tag needs a migration. TestStoredFormats pins them.
package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/sqlstore"
)

// The names of the two queues.
const (
	InboxQueue  = "in"
	OutboxQueue = "out"
)

const (
	// CatchUpWindow is how far back missed messages are fetched.
	CatchUpWindow = 24 * time.Hour
	// KeyRetention is how long a handled message's key rejects a duplicate. It exceeds CatchUpWindow.
	KeyRetention = 7 * 24 * time.Hour
	// ThreadRetention is how long an idle thread's state is kept.
	ThreadRetention = 30 * 24 * time.Hour
	// ClosedApprovalRetention is how long a closed request can be read, and asked again.
	ClosedApprovalRetention = 24 * time.Hour
)

// The tables beside the two queues. The schema's version covers them.
const (
	Secrets          sqlstore.Records[string]           = "secret"         // under MACKeyName
	HomeBindings     sqlstore.Records[HomeBinding]      = "pin"            // under HomeBindingKey
	ScanCursors      sqlstore.Records[ScanCursor]       = "cursor"         // under ScanCursorKey
	Threads          sqlstore.Records[Thread]           = "thread"         // by Address.Partition
	SessionValues    sqlstore.Records[string]           = "memory"         // by session and the agent's key
	Handled          sqlstore.Records[bool]             = "seen"           // events that were handled without a turn
	LastDropped      sqlstore.Records[string]           = "refused"        // a ts, by channel and sender
	UsedTokens       sqlstore.Records[bool]             = "spent"          // grants and nonces, by id
	BotTraffic       sqlstore.Records[gate.Traffic]     = "traffic"        // by channel
	Mutes            sqlstore.Records[time.Time]        = "mute"           // an expiry or zero, by channel and bot
	AlertBursts      sqlstore.Records[AlertBurst]       = "storm"          // by channel and alert source
	BatchedAlerts    sqlstore.Records[string]           = "batch"          // texts, by turn and ts
	Quotas           sqlstore.Records[Quota]            = "budget"         // by name
	RequestCounts    sqlstore.Records[int64]            = "activity"       // by counter, for minActivity
	RequestTimes     sqlstore.Records[int64]            = "activity.at"    // in Unix milliseconds, by counter and sequence number
	OpenApprovals    sqlstore.Records[ApprovalRequest]  = "card"           // by code
	ClosedApprovals  sqlstore.Records[ApprovalRequest]  = "card.closed"    // by code
	TurnApprovals    sqlstore.Records[string]           = "card.turn"      // codes, by turn and code
	Trusts           sqlstore.Records[Trust]            = "trust"          // by Address.Partition and rule
	Responses        sqlstore.Records[[]byte]           = "response"       // encrypted, to a forwarded interaction
	Signals          sqlstore.Records[Signal]           = "signal"         // by the receiving owner
	SocketRegistries sqlstore.Records[SocketRegistry]   = "socket"         // under the empty key
	ChannelCursors   sqlstore.Records[ChannelCursor]    = "cursor.channel" // of channels that are ahead of ScanCursors, or behind
	MissedEvents     sqlstore.Records[int]              = "missed"         // a count, under the empty key
	SessionStatuses  sqlstore.Records[SessionStatus]    = "session.status" // by Address.Partition
	RateBudgets      sqlstore.Records[ratelimit.Budget] = "rate"           // by method, and by channel for posts
	Hosts            sqlstore.Records[HostRecord]       = "host"           // by name
	EarlierAttempts  sqlstore.Records[int]              = "attempts"       // before an operator's retry, by the item's key
	JournalHeads     sqlstore.Records[JournalHead]      = "journal.head"   // by host name, or under the empty key in a home's own database
	AckBacklogs      sqlstore.Records[time.Time]        = "ack"            // when the queued ackReactions will have been sent, under the empty key
	Restores         sqlstore.Records[Restore]          = "restore"        // the latest, under the empty key
)

// The keys of the tables that have one row.
const (
	MACKeyName     = "key"
	HomeBindingKey = "home"
	ScanCursorKey  = "scan"
	// BackupCursorKey replaces ScanCursorKey in a backup, until it is restored.
	BackupCursorKey = "backup"
)

// Encode returns the stored form of one of Postern's own types.
func Encode(value any) []byte {
	data, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err)
	}
	return data
}

// Digest returns the SHA-256 of data in hexadecimal.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// View returns the result of read, which runs in a read-only transaction.
func View[T any](ctx context.Context, db *sqlstore.DB, read func(*sqlstore.Tx) T) (result T, err error) {
	err = db.View(ctx, func(tx *sqlstore.Tx) error { result = read(tx); return nil })
	return result, err
}

// Load reads one row in a transaction of its own.
func Load[T any](ctx context.Context, db *sqlstore.DB, table sqlstore.Records[T], key string) (value T, found bool, err error) {
	err = db.View(ctx, func(tx *sqlstore.Tx) error { value, found = table.Get(tx, key); return nil })
	return value, found, err
}

// TokenConsumer implements approval.Spender on UsedTokens.
type TokenConsumer struct {
	Tx *sqlstore.Tx
	// DryRun checks the token without consuming it.
	DryRun bool
}

// Spend reports whether id was unused, and marks it as used until after expires.
func (c TokenConsumer) Spend(_ context.Context, id string, expires time.Time) (first bool, err error) {
	if _, used := UsedTokens.Get(c.Tx, id); used {
		return false, nil
	}
	if !c.DryRun {
		UsedTokens.Set(c.Tx, id, true, max(expires.Sub(c.Tx.Now()), 0)+time.Hour)
	}
	return true, nil
}

// A Quota counts the uses in the hour that began at Since.
type Quota struct {
	Since time.Time `json:"Since"`
	Used  int       `json:"Used"`
}

// TakeQuota uses one of limit units an hour. If none is left it returns the time until the next hour begins.
func TakeQuota(tx *sqlstore.Tx, name string, limit int) (wait time.Duration) {
	quota, _ := Quotas.Get(tx, name)
	if tx.Now().Sub(quota.Since) >= time.Hour {
		quota = Quota{Since: tx.Now()}
	}
	if quota.Used >= limit {
		return quota.Since.Add(time.Hour).Sub(tx.Now())
	}
	quota.Used++
	Quotas.Set(tx, name, quota, time.Hour)
	return 0
}
