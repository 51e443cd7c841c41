package export

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/klauspost/compress/flate"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Content is the bytes of a File.
type Content struct {
	Data []byte            // UTF-8 without a BOM
	Sum  [sha256.Size]byte // of the undecoded bytes
	// Deflated is the ZIP entry's Deflate stream if that decompresses to exactly Data, and nil otherwise.
	Deflated []byte
}

// FileReader reads files sequentially, and reuses its decompressor and its buffer. The zero value is ready for use.
type FileReader struct {
	inflate io.ReadCloser
	buffer  []byte
}

// maxRetainedBytes is the size of the largest buffer that a FileReader keeps for the next file.
const maxRetainedBytes = 1 << 20

// ReadDeflated returns the bytes of a ZIP entry that is compressed with Deflate, and nil for any other file
// or if they are much larger than the file.
func (m *File) ReadDeflated() ([]byte, error) {
	if m.zipEntry == nil || m.zipEntry.Method != zip.Deflate || m.zipEntry.CompressedSize64 > uint64(m.Size)+1024 {
		return nil, nil
	}
	deflated := make([]byte, m.zipEntry.CompressedSize64)
	r, err := m.zipEntry.OpenRaw()
	if err == nil {
		_, err = io.ReadFull(r, deflated)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", m.Path, err)
	}
	return deflated, nil
}

// EntryKey identifies a ZIP entry's compressed bytes with its declared size and CRC. Entries with equal keys
// have equal contents.
type EntryKey struct {
	sum  [sha256.Size]byte
	size int64
	crc  uint32
}

// ComputeKey returns the key of m, given a result of ReadDeflated that is not nil.
func (m *File) ComputeKey(deflated []byte) EntryKey {
	return EntryKey{sha256.Sum256(deflated), m.Size, m.zipEntry.CRC32}
}

// Read returns the content of m. deflated is the result of m.ReadDeflated, or nil. c.Data is valid until
// the next call.
func (mr *FileReader) Read(m *File, deflated []byte) (c Content, err error) {
	var r io.Reader
	stream := bytes.NewReader(deflated)
	switch {
	case m.zipEntry == nil:
		f, err := m.root.Open(m.name)
		if err != nil {
			return c, fmt.Errorf("%s: %w", m.Path, err)
		}
		defer f.Close()
		r = f
	case deflated != nil:
		r = stream
	case m.zipEntry.Method == zip.Store || m.zipEntry.Method == zip.Deflate:
		r, err = m.zipEntry.OpenRaw()
	default:
		err = fmt.Errorf("compression method %d is not supported; unpack the ZIP and give the directory", m.zipEntry.Method)
	}
	if err == nil && m.zipEntry != nil && m.zipEntry.Method == zip.Deflate {
		if mr.inflate == nil {
			mr.inflate = flate.NewReader(nil)
		}
		r, err = mr.inflate, mr.inflate.(flate.Resetter).Reset(r, nil)
	}
	if err != nil {
		return c, fmt.Errorf("%s: %w", m.Path, err)
	}
	data := slices.Grow(mr.buffer[:0], int(m.Size)+1)[:m.Size+1]
	if cap(data) <= maxRetainedBytes {
		mr.buffer = data
	}
	n := 0
	for err == nil && n < len(data) { // io.ReadFull reports a truncated stream like a complete one
		var count int
		count, err = r.Read(data[n:])
		n += count
	}
	data = data[:n]
	c.Sum = sha256.Sum256(data)
	switch {
	case err != nil && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF):
		return c, fmt.Errorf("%s is damaged: %w", m.Path, err)
	case m.zipEntry == nil && c.Sum != m.sum:
		return c, fmt.Errorf("%s changed while it was read; ingest again", m.Path)
	case int64(n) != m.Size:
		return c, fmt.Errorf("%s is not the size that the ZIP declares; download it again", m.Path)
	case m.zipEntry != nil && crc32.ChecksumIEEE(data) != m.zipEntry.CRC32:
		return c, fmt.Errorf("%s: CRC mismatch; download the ZIP again", m.Path)
	}
	if errors.Is(err, io.EOF) && stream.Len() == 0 {
		c.Deflated = deflated
	}
	if len(data) > 0 && data[0] >= 0xfe {
		if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
			data, c.Deflated = decoded, nil
		}
	}
	var hasBOM bool
	if c.Data, hasBOM = bytes.CutPrefix(data, []byte("\ufeff")); hasBOM {
		c.Deflated = nil
	}
	return c, nil
}
