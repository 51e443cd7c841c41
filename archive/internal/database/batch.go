package database

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// A statement that inserts several rows opens its cursors once. A batch is executed when it reaches either limit.
const maxBatchRows, maxBatchBytes = 32, 256 << 10

// batch is a multi-row INSERT statement, to which rows are bound as they arrive.
type batch struct {
	table                            string
	statement                        *sqlite3.Stmt
	columnCount, rowCount, byteCount int
}

// Insert adds a row to table. It is buffered until Flush, or a statement whose text contains the table's name.
// A row that violates a constraint sets Err.
func (d *Conn) Insert(table string, values ...any) { d.insertRow("FAIL", table, values) }

// InsertIfAbsent is Insert, except that it ignores a duplicate row. Use only one of the two for a table.
func (d *Conn) InsertIfAbsent(table string, values ...any) { d.insertRow("IGNORE", table, values) }

func (d *Conn) insertRow(onConflict, table string, values []any) {
	i := slices.IndexFunc(d.batches, func(b *batch) bool { return b.table == table })
	if i < 0 {
		row := ",(?" + strings.Repeat(",?", len(values)-1) + ")"
		s := d.prepareStatement(fmt.Sprintf(`INSERT OR %s INTO %s SELECT * FROM (VALUES %s) LIMIT ? + 0`, onConflict, table, strings.Repeat(row, maxBatchRows)[1:]))
		i, d.batches = len(d.batches), append(d.batches, &batch{table: table, statement: s, columnCount: len(values)})
	}
	if d.Err != nil {
		return
	}
	b := d.batches[i]
	d.bindArgs(b.statement, b.rowCount*b.columnCount, values)
	for _, value := range values {
		switch v := value.(type) {
		case string:
			b.byteCount += len(v)
		case []byte:
			b.byteCount += len(v)
		}
	}
	if b.rowCount++; b.rowCount == maxBatchRows || b.byteCount >= maxBatchBytes {
		d.flushBatch(b)
	}
}

func (d *Conn) flushBatch(b *batch) {
	d.Fail(b.statement.BindInt(maxBatchRows*b.columnCount+1, b.rowCount))
	d.runStatement(b.statement, func(Row) {})
	if b.byteCount >= maxBatchBytes {
		d.Fail(b.statement.ClearBindings()) // frees the values
	}
	b.rowCount, b.byteCount = 0, 0
}

// Flush executes the buffered inserts.
func (d *Conn) Flush() {
	for _, b := range d.batches {
		if b.rowCount > 0 {
			d.flushBatch(b)
		}
	}
}
