// Package build writes exports into an archive database and reconciles the versions of each message.
package build

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
	"github.com/postern/postern/archive/internal/index"
	"github.com/postern/postern/archive/internal/record"
)

// maxInFlightBytes limits the bytes of message files that are read and not yet stored.
const maxInFlightBytes = 16 << 20

// builder applies exports to a database sequentially. A full build and an incremental one run the same steps,
// so they produce the same archive.
type builder struct {
	db       *database.Conn
	catalog  *catalog.Catalog
	indexer  *index.Writer
	zstd     *zstd.Encoder
	reader   export.FileReader // of the writer
	workers  int
	progress func(name string, done, total int)

	lastContent int                                   // the highest id in contents
	storedSums  map[uint64]bool                       // the first bytes of each digest in contents
	entrySums   map[export.EntryKey][sha256.Size]byte // the digests of the ZIP entries of the latest export
	latestTimes map[int]int64                         // of each channel's messages, by index; see getLatestTime
}

// parsedFile is a message file passed from a worker to the writer.
type parsedFile struct {
	export.Day
	export.Content // without Data, which only the goroutine that read it may use
	ready          chan struct{}
	key            export.EntryKey // zero unless it is a Deflate entry
	records        []record.Record
	compressed     []byte // nil if parsing was skipped because the content is probably stored
	masked         []int  // the indexes of the records that had a token
}

// Run applies exports to the database at path and updates c. If base is false, the file must be empty.
func Run(ctx context.Context, path string, base bool, c *catalog.Catalog, exports []*export.Reader, progress func(name string, done, total int)) (err error) {
	// No journal or sync is needed: a failed build's file is deleted, and the caller syncs a finished one.
	d, err := database.Open(path, "mode=rw", `PRAGMA page_size = 32768; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
		PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY; BEGIN`)
	if err != nil {
		return err
	}
	defer func() {
		if closed := d.Close(); err == nil {
			err = closed
		}
	}()
	old := catalog.New()
	if base {
		old = catalog.Read(d)
		c.Teams = old.Teams
	} else {
		d.Fail(d.SQLite.Exec(fmt.Sprintf(`PRAGMA application_id = %d; PRAGMA user_version = %d; %s`, database.ApplicationID, database.FormatVersion, database.Schema)))
	}
	c.Exports, c.Channels, c.People, c.Skipped = old.Exports, old.Channels, old.People, old.Skipped
	c.BuildMaps()
	b := &builder{db: d, catalog: c, indexer: index.NewWriter(d), workers: min(runtime.GOMAXPROCS(0), 8), progress: progress}
	b.storedSums, b.entrySums, b.latestTimes = map[uint64]bool{}, map[export.EntryKey][sha256.Size]byte{}, map[int]int64{}
	d.Query(`SELECT id, sha256 FROM contents`, func(r database.Row) {
		b.lastContent, b.storedSums[binary.LittleEndian.Uint64(r.ColumnRawBlob(1))] = max(b.lastContent, r.ColumnInt(0)), true
	})
	b.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(b.workers),
		zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	d.SQLite.SetInterrupt(ctx)
	if d.ReadVersion() < database.FormatVersion && d.Err == nil {
		b.upgradeFormat()
	}
	for _, e := range exports {
		if err := b.applyExport(ctx, e); err != nil {
			return fmt.Errorf("%s: %w", e.Name, cmp.Or(ctx.Err(), err))
		}
		e.ReleaseListing()
	}
	b.finishBuild()
	CheckBalance(d, c)
	d.Flush()
	d.Exec(`COMMIT`)
	return cmp.Or(ctx.Err(), d.Err)
}

// CheckFile runs SQLite's quick check on the finished database at path.
func CheckFile(ctx context.Context, path string) error {
	d, err := database.OpenReadOnly(path, false)
	if err != nil {
		return err
	}
	d.SQLite.SetInterrupt(ctx)
	d.RunCheck("quick_check")
	return cmp.Or(ctx.Err(), d.Err, d.Close())
}

// applyExport parses the message files of e in parallel, and stores them in order.
func (b *builder) applyExport(ctx context.Context, e *export.Reader) error {
	l, err := e.ReadLayout(ctx)
	if err == nil {
		err = b.catalog.CheckWorkspace(l)
	}
	if err != nil {
		return err
	}
	renamed := map[string]bool{}
	for _, id := range b.catalog.Merge(l) {
		renamed[id] = true
	}
	b.catalog.Exports = append(b.catalog.Exports, e.Info)
	for _, name := range l.Misplaced {
		b.catalog.Channels[0].AddWarning("%s: %s is not in a conversation's directory, and was not read", e.Name, name)
	}
	for _, files := range l.Skipped {
		b.catalog.Skipped = append(b.catalog.Skipped, catalog.FormatNotice("%s: %s", e.Name, files))
	}
	// The writer changes the catalog and the digests while the workers read them.
	stored, entrySums := maps.Clone(b.storedSums), b.entrySums
	b.entrySums = make(map[export.EntryKey][sha256.Size]byte, len(l.Days))
	names := &catalog.Catalog{ChannelByID: b.catalog.ChannelByID, PersonByID: maps.Clone(b.catalog.PersonByID)}

	group, ctx := errgroup.WithContext(ctx)
	budget := semaphore.NewWeighted(maxInFlightBytes)
	work, ordered := make(chan *parsedFile, 256), make(chan *parsedFile, 256)
	group.Go(func() error {
		defer close(work)
		defer close(ordered)
		for _, d := range l.Days {
			if err := budget.Acquire(ctx, min(d.Size, maxInFlightBytes)); err != nil {
				return err
			}
			p := &parsedFile{Day: d, ready: make(chan struct{})}
			for _, to := range []chan *parsedFile{work, ordered} {
				select {
				case to <- p:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}
		return nil
	})
	for range b.workers {
		group.Go(func() (err error) {
			var reader export.FileReader
			for p := range work {
				if p.Deflated, err = p.ReadDeflated(); err != nil {
					return err
				} else if p.Deflated != nil {
					p.key = p.ComputeKey(p.Deflated)
				}
				var isRepeat bool
				if p.Sum, isRepeat = entrySums[p.key]; !isRepeat || len(renamed) > 0 {
					if p.Content, err = reader.Read(p.File, p.Deflated); err != nil {
						return err
					}
				}
				if !stored[binary.LittleEndian.Uint64(p.Sum[:])] || mayMention(p.Data, renamed) {
					b.parseFile(p, names)
				}
				p.Data = nil // reader overwrites it
				close(p.ready)
			}
			return nil
		})
	}
	group.Go(func() error {
		done := 0
		for p := range ordered {
			select {
			case <-p.ready:
			case <-ctx.Done():
				return ctx.Err()
			}
			if b.storeFile(p, names); b.db.Err != nil {
				return b.db.Err
			}
			budget.Release(min(p.Size, maxInFlightBytes))
			done++
			b.progress(e.Name, done, len(l.Days))
		}
		return nil
	})
	return group.Wait()
}

// mayMention reports whether data may mention one of the given user ids.
func mayMention(data []byte, people map[string]bool) bool {
	if len(people) == 0 {
		return false
	}
	for _, prefix := range []string{"@", `"user_id"`} {
		for rest, found := data, true; found; {
			_, rest, found = bytes.Cut(rest, []byte(prefix))
			id := bytes.TrimLeft(rest[:min(len(rest), 40)], `: "`)
			if end := bytes.IndexAny(id, `>|"\`); end > 0 && people[string(id[:end])] {
				return true
			}
		}
	}
	return false
}

func (b *builder) parseFile(p *parsedFile, names *catalog.Catalog) {
	var err error
	if p.records, err = record.ParseFile(p.Data, names); err != nil {
		p.records = []record.Record{{Length: len(p.Data), RejectReason: "the whole file: " + err.Error()}}
	} else if p.ConversationID == "" {
		for i := range p.records {
			p.records[i].RejectReason = "its directory is not one conversation in channels.json, groups.json, dms.json or mpims.json"
		}
	}
	for i, r := range p.records { // they cover every string in the file
		if export.MaskTokens(p.Data[r.Start : r.Start+r.Length]) {
			p.masked = append(p.masked, i)
		}
	}
	if p.compressed = p.Deflated; p.compressed == nil || p.masked != nil {
		p.compressed = b.zstd.EncodeAll(p.Data, make([]byte, 0, len(p.Data)/6))
	}
}

// storeOriginal stores the bytes of a parsed file, and the digests that they no longer give.
func (b *builder) storeOriginal(content int, p *parsedFile) {
	b.db.Insert("originals", content, p.compressed)
	for _, i := range p.masked {
		b.db.Insert("masked", content, i, p.records[i].Digest[:])
	}
}

// storeFile stores a message file. A file that is already stored adds only a files row, unless one of its
// records was superseded and may become preferred again.
func (b *builder) storeFile(p *parsedFile, names *catalog.Catalog) {
	d, ch := b.db, b.catalog.ChannelByID[p.ConversationID]
	var content, records, rejected int
	var displaced bool
	if p.key != (export.EntryKey{}) {
		b.entrySums[p.key] = p.Sum
	}
	sumPrefix := binary.LittleEndian.Uint64(p.Sum[:])
	if b.storedSums[sumPrefix] {
		d.Query(`SELECT id, records, rejected, displaced FROM contents WHERE sha256 = ? AND channel = ?`, func(r database.Row) {
			content, records, rejected, displaced = r.ColumnInt(0), r.ColumnInt(1), r.ColumnInt(2), r.ColumnBool(3)
		}, p.Sum[:], ch.Index)
	}
	if p.compressed == nil && (content == 0 || displaced || rejected > 0) {
		var err error
		p.Content, err = b.reader.Read(p.File, p.Deflated)
		d.Fail(err)
		b.parseFile(p, names)
	}
	reason := ""
	if i := slices.IndexFunc(p.records, func(r record.Record) bool { return r.RejectReason != "" }); i >= 0 {
		reason = p.records[i].RejectReason
	}
	isRepeat := content != 0
	if !isRepeat {
		b.lastContent++
		content, records, b.storedSums[sumPrefix] = b.lastContent, len(p.records), true
		for i, r := range p.records {
			if r.RejectReason != "" {
				rejected++
				d.Insert("rejected", content, i, r.Start, r.Length, r.RejectReason)
			}
		}
		d.Insert("contents", content, ch.Index, p.Sum[:], records, rejected, false)
		b.storeOriginal(content, p)
	}
	export := len(b.catalog.Exports) - 1
	d.Insert("files", content, export, p.Path, p.Sum[:])
	ch.Counts.Add(catalog.Counts{Files: 1, Observations: records - rejected, Rejected: rejected})
	if rejected > 0 && ch.Index > 0 { // summarizeUnlisted covers channel 0
		ch.AddWarning("%s: %s: %d rejected (%s)", b.catalog.Exports[export].Name, p.Path, rejected, reason)
	}
	b.reconcileRecords(ch, content, p.records, isRepeat)
}

func (b *builder) finishBuild() {
	d, c := b.db, b.catalog
	b.indexer.Flush()
	if firstDoc, ok := index.FindSegmentsToMerge(d); ok {
		b.rebuildSegments(firstDoc)
		b.indexer.Flush()
	}
	b.summarizeUnlisted()
	d.Exec(`DELETE FROM orphans AS o
		WHERE EXISTS (SELECT 1 FROM messages INDEXED BY messages_in_time WHERE channel = o.channel AND time = o.time AND ts = o.thread)
		OR NOT EXISTS (SELECT 1 FROM messages WHERE channel = o.channel AND thread = o.thread)`)
	for _, ch := range c.Channels {
		ch.Counts.MissingThreadParents = 0
		d.Query(`SELECT ts FROM messages WHERE channel = ? ORDER BY time LIMIT 1`, func(r database.Row) { ch.First = r.ColumnText(0) }, ch.Index)
		d.Query(`SELECT ts FROM messages WHERE channel = ? ORDER BY time DESC LIMIT 1`, func(r database.Row) { ch.Last = r.ColumnText(0) }, ch.Index)
	}
	d.Query(`SELECT channel FROM orphans`, func(r database.Row) { c.Channels[r.ColumnInt(0)].Counts.MissingThreadParents++ })
	encoded, err := json.Marshal(c, export.Lenient)
	d.Fail(err)
	d.Exec(`DELETE FROM catalog`)
	d.Exec(`INSERT INTO catalog VALUES (?)`, string(encoded))
}

// summarizeUnlisted sets the catalog's Unlisted to one warning for each unlisted directory.
func (b *builder) summarizeUnlisted() {
	fileCounts, recordCounts := map[string]int{}, map[string]int{}
	b.db.Query(`SELECT path, records FROM contents CROSS JOIN files ON content = id WHERE channel = 0`, func(r database.Row) {
		dir := path.Dir(r.ColumnText(0))
		fileCounts[dir]++
		recordCounts[dir] += r.ColumnInt(1)
	})
	b.catalog.Unlisted = nil
	for _, dir := range slices.Sorted(maps.Keys(fileCounts)) {
		b.catalog.Unlisted = append(b.catalog.Unlisted, catalog.FormatNotice(
			"%s/ is in no conversation list: rejected records %d, files %d; --include-unlisted ingests it as private", dir, recordCounts[dir], fileCounts[dir]))
	}
}
