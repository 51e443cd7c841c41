package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/broker"
)

// OpenCode's response to a prompt has the tokens of the last model call only. Its database has those of every call.

const openCodeDatabase = "$XDG_DATA_HOME/opencode/opencode.db"

// readOpenCodeTokens returns the sum of the model calls that a session has begun since a time.
func readOpenCodeTokens(path, sessionID string, since time.Time) (tokenCounts, error) {
	db, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READONLY|sqlite3.OPEN_NOFOLLOW)
	if err != nil {
		return tokenCounts{}, err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	db.SetInterrupt(ctx)
	if err := db.BusyTimeout(5 * time.Second); err != nil {
		return tokenCounts{}, err
	}
	query, _, err := db.Prepare(`SELECT sum(data ->> '$.tokens.input'), sum(data ->> '$.tokens.output'), sum(data ->> '$.tokens.reasoning'),
		sum(data ->> '$.tokens.cache.read'), sum(data ->> '$.tokens.cache.write') FROM message WHERE session_id = ? AND time_created >= ?`)
	if err != nil {
		return tokenCounts{}, err
	}
	defer query.Close()
	if err := cmp.Or(query.BindText(1, sessionID), query.BindInt64(2, since.UnixMilli())); err != nil || !query.Step() {
		return tokenCounts{}, cmp.Or(err, query.Err())
	}
	return tokenCounts{Input: query.ColumnInt64(0), Output: query.ColumnInt64(1), Thought: query.ColumnInt64(2), CacheRead: query.ColumnInt64(3), CacheWrite: query.ColumnInt64(4)}, nil
}

// completeOpenCodeTokens returns the tokens of the prompt that was sent at promptedAt. If they cannot be read, it
// returns lastCall, and tells the thread once that the count is too low.
func (s *session) completeOpenCodeTokens(ctx context.Context, thread *postern.Thread, lastCall tokenCounts, promptedAt time.Time) tokenCounts {
	tokens, err := readOpenCodeTokens(broker.ResolveAgentPath(openCodeDatabase, s.agent.env), s.id, promptedAt)
	if err == nil && (tokens.Input < lastCall.Input || tokens.Output < lastCall.Output) {
		err = errors.New("it lacks this prompt's model calls")
	}
	if err == nil {
		return tokens
	}
	if lastCall != (tokenCounts{}) && !s.usage.isShortfallReported.Swap(true) {
		s.agent.log.Warn("cannot read token counts from OpenCode's database", "error", err)
		_ = thread.Notify(ctx, fmt.Sprintf("This thread's token counts are too low, in `!usage` and in budgets: OpenCode reports only a turn's last model call, "+
			"and its database cannot be read (%s). Its cost is not affected.", s.agent.summarizeText(err.Error(), 200))) // it is logged as well
	}
	return lastCall
}
