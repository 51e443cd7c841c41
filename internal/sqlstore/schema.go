package sqlstore

import (
	"fmt"
	"strings"
)

// migrations[n] leads from version n to version n+1.
var migrations = []string{`
CREATE TABLE postern_owners (id {text} PRIMARY KEY, expires BIGINT NOT NULL) {clustered};
CREATE TABLE postern_leases (
	name {text} PRIMARY KEY, queue {text} NOT NULL, owner {text} NOT NULL, token BIGINT NOT NULL,
	busy BIGINT NOT NULL, due BIGINT NOT NULL, tail BIGINT NOT NULL, changed BIGINT NOT NULL) {clustered};
CREATE INDEX postern_leases_due ON postern_leases (queue, owner, due) WHERE due > 0;
CREATE TABLE postern_items (
	queue {text} NOT NULL, key {text} NOT NULL, lane {text} NOT NULL, place BIGINT NOT NULL,
	state {text} NOT NULL, urgent BIGINT NOT NULL, due BIGINT NOT NULL, revision BIGINT NOT NULL,
	attempts BIGINT NOT NULL, tried BIGINT NOT NULL, changed BIGINT NOT NULL, receipt {text} NOT NULL,
	note {text} NOT NULL, reason {text} NOT NULL, digest {blob} NOT NULL, body {blob},
	PRIMARY KEY (queue, key));
CREATE INDEX postern_items_open ON postern_items (queue, lane, place) WHERE state <> 'done';
CREATE TABLE postern_records (
	space {text} NOT NULL, key {text} NOT NULL, expires BIGINT NOT NULL, value {blob} NOT NULL,
	PRIMARY KEY (space, key)) {clustered}`,
}

func (tx *Tx) migrateSchema() error {
	d := tx.dialect
	tx.trackAllRows()
	tx.disableTimeouts()
	tx.execStatement(`CREATE TABLE IF NOT EXISTS postern_schema (version BIGINT NOT NULL)`)
	var version int64
	tx.queryRows(`SELECT max(version) FROM postern_schema`, func(r Row) { version = r.Int(0) })
	if int(version) > len(migrations) {
		return fmt.Errorf("the database has schema version %d and this Postern knows only %d; update Postern", version, len(migrations))
	}
	types := strings.NewReplacer("{text}", d.Text, "{blob}", d.Blob, "{clustered}", d.Clustered)
	for _, migration := range migrations[version:] {
		for statement := range strings.SplitSeq(migration, ";") {
			tx.execStatement(types.Replace(statement))
		}
		version++
		tx.wrote = true
		tx.execStatement(`INSERT INTO postern_schema VALUES (?1)`, version)
	}
	tx.getOwners() // which sets DB.hasPeers
	return nil
}
