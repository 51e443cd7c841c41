package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/sqlstore"
)

// encodeBufferSize covers the arguments of most statements. Larger ones allocate.
const encodeBufferSize = 256 << 10

var binaryFormat = []int16{pgtype.BinaryFormatCode}

// queueStatement adds a statement to the next round trip. sendBatch returns any error of encoding args.
func (c *conn) queueStatement(sql string, args ...any) {
	values, oids := make([][]byte, len(args)), make([]uint32, len(args))
	buffer := c.encodeBuffer[:0] // the batch copies the values
	for i, arg := range args {
		arg, oids[i] = convertArg(arg)
		extended, err := c.types.Encode(oids[i], pgtype.BinaryFormatCode, arg, buffer)
		c.codecErr = cmp.Or(c.codecErr, err)
		if extended != nil { // otherwise the value is NULL
			values[i], buffer = extended[len(buffer):], extended
		}
	}
	if s := c.cache.getStatement(sql, oids); s.description != nil {
		c.batch.ExecPrepared(s.description.Name, values, binaryFormat, binaryFormat)
	} else {
		c.batch.ExecParams(s.sql, values, oids, binaryFormat, binaryFormat)
	}
	c.rowHandlers = append(c.rowHandlers, nil)
	c.queuedBytes += len(buffer)
}

// queueQuery is queueStatement for a statement whose rows sendBatch passes to each.
func (c *conn) queueQuery(sql string, each func(sqlstore.Row), args ...any) {
	c.queueStatement(sql, args...)
	c.rowHandlers[len(c.rowHandlers)-1] = each
}

// newTypeMap returns a map whose BYTEA codec accepts strings as well as []byte, without a copy.
func newTypeMap() *pgtype.Map {
	types := pgtype.NewMap()
	bytea := &pgtype.Type{Name: "bytea", OID: pgtype.ByteaOID, Codec: pgtype.TextCodec{}}
	types.RegisterType(bytea)
	types.RegisterType(&pgtype.Type{Name: "_bytea", OID: pgtype.ByteaArrayOID, Codec: &pgtype.ArrayCodec{ElementType: bytea}})
	return types
}

// convertArg returns arg in a form that pgtype encodes, with the OID of its type. Only an untyped
// nil is NULL: a nil []byte is replaced by an empty one, in place if it is an array element.
func convertArg(arg any) (value any, oid uint32) {
	switch arg := arg.(type) {
	case int64:
		return arg, pgtype.Int8OID
	case []any:
		if _, isInt := arg[0].(int64); isInt {
			return pgtype.FlatArray[any](arg), pgtype.Int8ArrayOID
		}
		for i := range arg {
			arg[i], _ = convertArg(arg[i])
		}
		return pgtype.FlatArray[any](arg), pgtype.ByteaArrayOID
	case []byte:
		if arg == nil {
			return []byte{}, pgtype.ByteaOID
		}
	}
	return arg, pgtype.ByteaOID
}

func (c *conn) resetBatch() {
	c.batch, c.rowHandlers, c.queuedBytes, c.codecErr = pgconn.Batch{}, nil, 0, nil
}

// sendBatch runs the queued statements in one round trip.
func (c *conn) sendBatch() error {
	defer c.resetBatch()
	if c.codecErr != nil {
		return c.codecErr
	}
	if c.pg == nil {
		return sqlstore.ErrInterrupted
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.currentTimeout)
	defer cancel()
	results := c.pg.ExecBatch(ctx, &c.batch)
	for index := 0; results.NextResult(); index++ {
		rows := results.ResultReader()
		for rows.NextRow() {
			if each := c.rowHandlers[index]; each != nil {
				each(row{c, rows.Values()})
			}
		}
		_, _ = rows.Close() // results repeats the error
	}
	err := results.Close()
	if err == nil {
		return c.codecErr
	}
	pgErr, isServerError := errors.AsType[*pgconn.PgError](err)
	switch {
	case !isServerError || c.pg.IsClosed():
		c.closeConnection()
		return fmt.Errorf("%w: %w", sqlstore.ErrInterrupted, err)
	case pgErr.Code == "25006": // read only: a failover has made this server a standby
		c.closeConnection()
	case pgErr.Code == lockTimeoutCode:
		return fmt.Errorf("%w; another host has held the database's lock for too long", err)
	}
	return err
}

// A row holds the binary values of a result row.
type row struct {
	conn   *conn
	values [][]byte
}

func (r row) Int(i int) int64 {
	var value pgtype.Int8
	err := r.conn.types.Scan(pgtype.Int8OID, pgtype.BinaryFormatCode, r.values[i], &value)
	r.conn.codecErr = cmp.Or(r.conn.codecErr, err)
	return value.Int64
}

func (r row) Text(i int) string  { return string(r.values[i]) }
func (r row) Bytes(i int) []byte { return append([]byte(nil), r.values[i]...) }
