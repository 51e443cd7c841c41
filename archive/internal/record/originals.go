package record

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
)

var getDecoder = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(1<<32)) })

// zstdMagic starts each Zstandard frame, and no valid Deflate stream.
const zstdMagic = "\x28\xb5\x2f\xfd"

var inflaterPool = sync.Pool{New: func() any { return flate.NewReader(nil) }}

// Decompress decodes a row of the originals table, which is a Zstandard frame or a Deflate stream.
func Decompress(packed []byte) ([]byte, error) {
	if !bytes.HasPrefix(packed, []byte(zstdMagic)) {
		inflater := inflaterPool.Get().(io.Reader)
		defer inflaterPool.Put(inflater)
		if err := inflater.(flate.Resetter).Reset(bytes.NewReader(packed), nil); err != nil {
			return nil, err
		}
		return io.ReadAll(inflater)
	}
	decoder, err := getDecoder()
	if err != nil {
		return nil, err
	}
	return decoder.DecodeAll(packed, nil)
}

// Originals reads records from the originals table, and caches the last file. Errors go to Conn.
type Originals struct {
	Conn    *database.Conn
	content int
	data    []byte
}

// Read returns a byte range of a stored file, or nil after an error.
func (o *Originals) Read(content, start, length int) []byte {
	if o.content != content {
		o.Conn.Query(`SELECT zstd FROM originals WHERE content = ?`, func(r database.Row) {
			data, err := Decompress(r.ColumnRawBlob(0))
			o.Conn.Fail(err)
			o.content, o.data = content, data
		}, content)
	}
	if o.content != content || start < 0 || length < 0 || start+length > len(o.data) {
		o.Conn.Fail(database.ErrDamaged)
		return nil
	}
	return o.data[start : start+length]
}

// Parse parses the record in a byte range of a stored file.
func (o *Originals) Parse(content, start, length int, c *catalog.Catalog) Record {
	r, err := Parse(o.Read(content, start, length), c)
	if err != nil {
		o.Conn.Fail(database.ErrDamaged)
	}
	return r
}

// Parse parses the JSON of one record.
func Parse(raw []byte, c *catalog.Catalog) (Record, error) {
	records, err := ParseFile(slices.Concat([]byte("["), raw, []byte("]")), c)
	if err != nil || len(records) != 1 {
		return Record{}, cmp.Or(err, errors.New("expected one JSON value"))
	}
	return records[0], nil
}
