package sqlstore

import (
	"fmt"
	"slices"
	"strings"
)

// maxRows bounds the rows of one statement.
const maxRows = 2000

// A table holds the upsert statements of an SQL table.
type table struct {
	name, columns               string
	kinds                       string // a letter for each column: text, integer or blob
	keyColumnCount              int    // how many of the first columns are the key
	upsertOneSQL, upsertManySQL string // the statements that write rows
}

func newTable(name, columns, kinds string, keys int, set string) *table {
	names, marks := strings.Split(columns, ", "), make([]string, len(kinds))
	for i := range marks {
		marks[i] = fmt.Sprint("?", i+1)
	}
	upsert := func(rows string) string {
		return fmt.Sprintf(`INSERT INTO %s (%s) %s(%s) ON CONFLICT (%s) DO UPDATE SET %s`,
			name, columns, rows, strings.Join(marks, ", "), strings.Join(names[:keys], ", "), set)
	}
	return &table{name, columns, kinds, keys, upsert(`VALUES `), upsert(`SELECT * FROM unnest`)}
}

func formatAssignments(columns ...string) string {
	for i, column := range columns {
		columns[i] = column + " = excluded." + column
	}
	return strings.Join(columns, ", ")
}

var (
	leasesTable  = newTable("postern_leases", leaseColumns+", changed", "tttiiiii", 1, formatAssignments("owner", "token", "busy", "due", "tail", "changed"))
	recordsTable = newTable("postern_records", "space, key, expires, value", "ttib", 2, formatAssignments("expires", "value"))
	// An item that is written without a body keeps the one that it has, until it is done.
	itemsTable = newTable("postern_items", "queue, "+itemColumns+", body", "tttitiiiiiitttbb", 2,
		formatAssignments("place", "state", "due", "revision", "attempts", "tried", "changed", "receipt", "note", "reason", "digest")+
			`, body = CASE WHEN excluded.state <> 'done' THEN coalesce(excluded.body, postern_items.body) END`)
)

// upsertRows writes one row for each element of all. Their keys must be distinct.
func upsertRows[T any](tx *Tx, t *table, all []T, row func(T, []any) []any) {
	var values []any
	if !tx.dialect.Arrays {
		for _, one := range all {
			values = row(one, values[:0])
			tx.execStatement(t.upsertOneSQL, values...)
		}
		return
	}
	for chunk := range slices.Chunk(all, maxRows) {
		cells, arrays := make([]any, len(t.kinds)*len(chunk)), make([]any, len(t.kinds))
		for i, one := range chunk {
			values = row(one, values[:0])
			for column, value := range values {
				cells[column*len(chunk)+i] = value
			}
		}
		for column := range arrays {
			arrays[column] = cells[column*len(chunk):][:len(chunk)]
		}
		tx.execStatement(t.upsertManySQL, arrays...)
	}
}

func (tx *Tx) flushWrites() {
	tx.flushItems()
	tx.flushLeases()
	tx.flushRecords()
}

func (tx *Tx) flushLeases() {
	upsertRows(tx, leasesTable, tx.cache.dirtyLeases, func(l *cachedLease, row []any) []any {
		l.dirty = false
		return append(row, l.Name, l.queue, l.Owner, l.Token, boolToInt(l.busy), l.due, l.tail, tx.now)
	})
	tx.cache.dirtyLeases = tx.cache.dirtyLeases[:0]
}

func (tx *Tx) flushItems() {
	upsertRows(tx, itemsTable, tx.cache.dirtyItems, func(it *cachedItem, row []any) []any {
		var body any
		if it.newBody {
			body = it.body
		}
		it.dirty, it.newBody = false, false
		return append(row, it.queue, it.Key, it.Lane, it.sortKey, string(it.State), boolToInt(it.urgent), it.due, int64(it.Revision),
			int64(it.Attempts), toMicros(it.Tried), toMicros(it.Changed), it.Receipt, it.Note, it.Reason, it.digest, body)
	})
	tx.cache.dirtyItems = tx.cache.dirtyItems[:0]
}

func (tx *Tx) flushRecords() {
	var spaces, keys []any
	kept := slices.DeleteFunc(tx.cache.dirtyRecords, func(r *cachedRecord) bool {
		if r.dirty = false; r.value == nil && tx.dialect.Arrays {
			spaces, keys = append(spaces, r.namespace), append(keys, r.key)
		} else if r.value == nil {
			tx.execStatement(`DELETE FROM postern_records WHERE space = ?1 AND key = ?2`, r.namespace, r.key)
		}
		return r.value == nil
	})
	if len(keys) > 0 {
		// LIMIT forces the planner to use one index lookup for each key.
		tx.execStatement(`DELETE FROM postern_records WHERE ctid = ANY (ARRAY (SELECT (SELECT ctid FROM postern_records
			WHERE space = deleted.space AND key = deleted.key LIMIT 1) FROM unnest(?1, ?2) deleted (space, key)))`, spaces, keys)
	}
	upsertRows(tx, recordsTable, kept, func(r *cachedRecord, row []any) []any { return append(row, r.namespace, r.key, r.expires, r.value) })
	tx.cache.dirtyRecords = kept[:0]
}
