package postgres

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/sqlstore"
)

// OpenOnFakeClock is for testing/synctest, whose clock would wait for a listener.
func OpenOnFakeClock(url string) (*sqlstore.DB, error) {
	return OpenWithClock(url, time.Now)
}

// OpenWithClock uses clock in place of the server's, and neither listens nor polls.
func OpenWithClock(url string, clock func() time.Time) (*sqlstore.DB, error) {
	return openDB(context.Background(), url, func(c *conn) { c.clock, c.pollInterval = clock, time.Hour })
}

// OpenWithShortResponseTimeout detects an unresponsive server quickly.
func OpenWithShortResponseTimeout(url string) (*sqlstore.DB, error) {
	return openDB(context.Background(), url, func(c *conn) { c.responseTimeout = 2 * time.Second })
}

// OpenWithLongReconnectTimeout waits for a restart however slow the machine is.
func OpenWithLongReconnectTimeout(url string) (*sqlstore.DB, error) {
	return openDB(context.Background(), url, func(c *conn) { c.reconnectTimeout = time.Minute })
}

var nextLockIndex atomic.Int64

const LogLength = logLength + trimInterval

// OpenWithoutScheduling has a scheduling lock of its own, so that transactions overlap. It
// never polls, and the server does not abort its idle transactions.
func OpenWithoutScheduling(url string) (*sqlstore.DB, error) {
	return openDB(context.Background(), url, func(c *conn) {
		c.scheduler, c.pollInterval = scheduler{nextLockIndex.Add(100), time.Now().Add(time.Hour)}, time.Hour
		disableIdleTimeout(c)
	})
}

// OpenWithoutIdleTimeout keeps its locks for as long as a test suspends its transaction.
func OpenWithoutIdleTimeout(url string) (*sqlstore.DB, error) {
	return openDB(context.Background(), url, disableIdleTimeout)
}

func disableIdleTimeout(c *conn) {
	c.setTimeoutsSQL = strings.NewReplacer("'3s'", "'0'", "'5s'", "'0'").Replace(c.setTimeoutsSQL)
}

// OpenWithoutRetry never polls, and fails quickly when the server is unavailable.
func OpenWithoutRetry(url string) (*sqlstore.DB, error) {
	return openDB(context.Background(), url, func(c *conn) { c.pollInterval, c.reconnectTimeout, c.resolveTimeout = time.Hour, 0, time.Second/4 })
}

// OpenWithStatementCount also returns a function that counts the prepared statements. Call it after Close.
func OpenWithStatementCount(url string) (db *sqlstore.DB, countPrepared func() int, err error) {
	db, err = openDB(context.Background(), url, func(c *conn) {
		countPrepared = func() (preparedCount int) {
			for _, s := range c.cache.statements {
				if s.description != nil {
					preparedCount++
				}
			}
			return preparedCount
		}
	})
	return db, countPrepared, err
}
