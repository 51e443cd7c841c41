package s3

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"

	"github.com/minio/minio-go/v7"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/internal/database"
)

// Publish copies a generation from the archive directory dir to the same layout
// below uri: its database, its manifest, and last current.json. After a failure
// the store's pointer is unchanged, and Publish can be called again. Of two
// publishers to one prefix, the last wins. It returns an error for a generation that needs
// [archive.Upgrade] to mask its tokens.
func (c *Client) Publish(ctx context.Context, dir string, m *archive.Manifest, uri string) error {
	at, err := parseURI(uri)
	if err != nil {
		return err
	}
	if m.Version < database.FirstMaskedVersion {
		return fmt.Errorf("a generation of format version %d may hold Slack tokens, and is not published; run \"postern-archive upgrade\" first", m.Version)
	}
	if err := m.Check(ctx, dir); err != nil {
		return err
	}
	file := at.joinKey(m.Path(archive.DatabaseFile))
	// An ETag is no digest, so the object carries its own.
	if existing, err := c.api.StatObject(ctx, at.bucket, file.key, minio.StatObjectOptions{}); err != nil || existing.Size != m.Bytes || existing.UserMetadata["Sha256"] != m.SHA256 {
		_, err := c.api.FPutObject(ctx, at.bucket, file.key, filepath.Join(dir, m.Path(archive.DatabaseFile)),
			minio.PutObjectOptions{ContentType: "application/vnd.sqlite3", UserMetadata: map[string]string{"Sha256": m.SHA256}, SendContentMd5: true})
		if err != nil {
			return fmt.Errorf("put %s: %w", file, err)
		}
	}
	asJSON := minio.PutObjectOptions{ContentType: "application/json", CacheControl: "no-cache", SendContentMd5: true}
	manifest := at.joinKey(m.Path(archive.ManifestFile))
	if _, err := c.api.FPutObject(ctx, at.bucket, manifest.key, filepath.Join(dir, m.Path(archive.ManifestFile)), asJSON); err != nil {
		return fmt.Errorf("put %s: %w", manifest, err)
	}
	current, pointer := at.joinKey(archive.CurrentFile), m.Pointer()
	if _, err := c.api.PutObject(ctx, at.bucket, current.key, bytes.NewReader(pointer), int64(len(pointer)), asJSON); err != nil {
		return fmt.Errorf("put %s: %w", current, err)
	}
	return nil
}
