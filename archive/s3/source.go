package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/archive"
)

// Source returns the export at uri: a ZIP object, which needs no right to list
// the bucket, or a prefix with an export's JSON files below it.
func (c *Client) Source(uri string) (archive.Source, error) {
	at, err := parseURI(uri)
	return c.newSource(at), err
}

// Discover returns the data-* prefixes and ZIP objects right below uri, in
// natural order. If uri is a ZIP object, it returns that.
func (c *Client) Discover(ctx context.Context, uri string) ([]archive.Source, error) {
	at, err := parseURI(uri)
	if err != nil {
		return nil, err
	}
	if at.isZIP() {
		return []archive.Source{c.newSource(at)}, nil
	}
	var listing []string
	for object := range c.api.ListObjectsIter(ctx, at.bucket, minio.ListObjectsOptions{Prefix: at.getPrefix()}) {
		if object.Err != nil {
			return nil, fmt.Errorf("list %s: %w", at, object.Err)
		}
		listing = append(listing, strings.TrimPrefix(object.Key, at.getPrefix()))
	}
	var sources []archive.Source
	for _, name := range archive.ExportNames(listing) {
		sources = append(sources, c.newSource(at.joinKey(name)))
	}
	if err := ctx.Err(); err != nil { // a cancelled listing ends without an error
		return nil, err
	} else if sources == nil {
		return nil, fmt.Errorf("no data-* prefix or ZIP object below %s", at)
	}
	return sources, nil
}

func (c *Client) newSource(at location) archive.Source {
	return archive.Source{Name: path.Base(at.bucket + "/" + at.key), Fetch: func(ctx context.Context, scratch string, limits archive.Limits) (string, error) {
		if !at.isZIP() {
			return scratch, c.downloadDirectory(ctx, at, scratch, limits)
		}
		file := filepath.Join(scratch, "export.zip")
		return file, c.downloadObject(ctx, at, file, &archive.LimitError{Flag: "zip-max-archive-bytes", Limit: limits.ArchiveBytes})
	}}
}

func (c *Client) downloadDirectory(ctx context.Context, at location, dir string, limits archive.Limits) error {
	var objects []minio.ObjectInfo
	var total int64
	for object := range c.api.ListObjectsIter(ctx, at.bucket, minio.ListObjectsOptions{Prefix: at.getPrefix(), Recursive: true}) {
		if object.Err != nil {
			return fmt.Errorf("list %s: %w", at, object.Err)
		}
		name := strings.TrimPrefix(object.Key, at.getPrefix())
		if !strings.EqualFold(path.Ext(name), ".json") {
			continue
		}
		objects, total = append(objects, minio.ObjectInfo{Key: name, Size: object.Size}), total+object.Size
		switch {
		case !fs.ValidPath(name) || !filepath.IsLocal(name):
			return fmt.Errorf("unsafe path %q", name)
		case object.Size > limits.EntryBytes:
			return fmt.Errorf("%s: %w", name, &archive.LimitError{Flag: "zip-max-entry-bytes", Limit: limits.EntryBytes})
		case int64(len(objects)) > limits.Entries:
			return &archive.LimitError{Flag: "zip-max-entries", Limit: limits.Entries}
		case total > limits.JSONBytes:
			return &archive.LimitError{Flag: "zip-max-json-bytes", Limit: limits.JSONBytes}
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	} else if objects == nil {
		return fmt.Errorf("no JSON object below %s", at)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, object := range objects {
		group.Go(func() error {
			err := c.downloadObject(ctx, at.joinKey(object.Key), filepath.Join(dir, object.Key), &archive.LimitError{Limit: object.Size})
			if errors.As(err, new(*archive.LimitError)) {
				return fmt.Errorf("%s changed while it was read; ingest again", at.joinKey(object.Key))
			}
			return err
		})
	}
	return group.Wait()
}

// downloadObject writes an object to a new file, and fails with limit if it is larger.
func (c *Client) downloadObject(ctx context.Context, at location, file string, limit *archive.LimitError) error {
	body, info, _, err := minio.Core{Client: c.api}.GetObject(ctx, at.bucket, at.key, minio.GetObjectOptions{})
	if err != nil {
		return fmt.Errorf("get %s: %w", at, err)
	}
	defer body.Close()
	if info.Size > limit.Limit {
		return limit
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(file, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	n, err := io.Copy(f, io.LimitReader(body, min(limit.Limit, 1<<62)+1))
	if err = errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("get %s: %w", at, err)
	} else if n > limit.Limit {
		return limit
	}
	return nil
}
