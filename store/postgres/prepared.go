package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/sqlstore"
)

const (
	// prepareThreshold is the number of executions after which a statement is prepared.
	prepareThreshold = 8
	// maxPlanAge bounds how long a plan that was made for a small table is used while the table grows.
	maxPlanAge = time.Second
)

// A statement is one SQL text, as the current session knows it.
type statement struct {
	sql         string // with $N placeholders
	oids        []uint32
	useCount    int
	description *pgconn.StatementDescription // nil until it is prepared
}

// A statementCache prepares the statements that a session repeats. Parsing and planning
// would otherwise take most of the server's time for a small transaction.
type statementCache struct {
	statements map[string]*statement
	// isDirect means that the connection has one server session. Behind a pooler it does not, and nothing is prepared.
	isDirect   bool
	unprepared []*statement // that have reached prepareThreshold
	plannedAt  time.Time
}

// resetStatements starts the cache of a new connection. A pooler reports a process ID of its own to its clients.
func (c *conn) resetStatements() error {
	c.cache = statementCache{statements: map[string]*statement{}}
	return c.Query(`SELECT pg_backend_pid()::bigint`, func(r sqlstore.Row) { c.cache.isDirect = r.Int(0) == int64(c.pg.PID()) })
}

// getStatement counts one execution of sql with arguments of the types oids.
func (s *statementCache) getStatement(sql string, oids []uint32) *statement {
	cached := s.statements[sql]
	if cached == nil || !slices.Equal(cached.oids, oids) {
		cached = &statement{sql: strings.ReplaceAll(sql, "?", "$"), oids: oids}
		s.statements[sql] = cached
	}
	if cached.useCount++; cached.useCount == prepareThreshold && s.isDirect {
		s.unprepared = append(s.unprepared, cached)
	}
	return cached
}

// prepareStatements runs between transactions, when the tables that the statements name exist.
// A statement that cannot be prepared stays unnamed, and its execution reports the error.
func (c *conn) prepareStatements() {
	for _, s := range c.cache.unprepared {
		digest := sha256.Sum256(fmt.Append(nil, s.sql, s.oids))
		ctx, cancel := context.WithTimeout(context.Background(), c.currentTimeout)
		s.description, _ = c.pg.Prepare(ctx, "postern_"+hex.EncodeToString(digest[:16]), s.sql, s.oids)
		cancel()
	}
	c.cache.unprepared = nil
}

// queuePlanSettings makes the transaction reuse plans that are at most maxPlanAge old.
func (c *conn) queuePlanSettings() {
	if !c.cache.isDirect {
		return
	}
	if c.queueStatement(`SET LOCAL plan_cache_mode = force_generic_plan`); time.Since(c.cache.plannedAt) > maxPlanAge {
		c.cache.plannedAt = time.Now()
		c.queueStatement(`DISCARD PLANS`)
	}
}
