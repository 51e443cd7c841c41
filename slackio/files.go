package slackio

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/slack-go/slack"

	"github.com/postern/postern/outbox"
)

// ErrTooLarge is wrapped by the error of [Client.Download] for a file that exceeds the limit.
var ErrTooLarge = errors.New("the file is too large")

var errNotShared = errors.New("the file is uploaded, but is not yet shared in the channel")

// computeTag returns a digest of the name and content. An upload's checkpoint and receipt are its
// file ID followed by the tag, which distinguishes different files under one key.
func (u *Upload) computeTag() string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q", u.Name)
	sum.Write(u.Data)
	return fmt.Sprintf(":%x", sum.Sum(nil)[:16])
}

// sendFile shares p.File exactly once. Only files.completeUploadExternal is visible, it succeeds
// once for a file ID, and the ID is saved before it is called.
func (c *Client) sendFile(ctx context.Context, d *outbox.Delivery, p Part) (string, error) {
	if p.File.Name == "" || len(p.File.Data) == 0 {
		return "", outbox.Permanent(errors.New("a file needs a name and at least one byte: Slack rejects an empty file"))
	}
	tag := p.File.computeTag()
	if strings.HasSuffix(d.Receipt, tag) {
		return d.Receipt, nil
	}
	if id, ok := strings.CutSuffix(d.Note, tag); ok {
		apiErr := c.completeUpload(ctx, d.Key, id, p)
		if !IsPermanent(apiErr) {
			return d.Note, apiErr
		}
		// Either an earlier attempt completed it, or the id has expired.
		switch err := c.checkShare(ctx, d.Key, id, p.Channel); {
		case err == nil:
			return d.Note, nil
		case errors.Is(err, errNotShared) && hasErrorName(apiErr, "not_in_channel", "channel_not_found", "is_archived"):
			return "", apiErr
		case !hasErrorName(err, "file_not_found"):
			return "", err
		}
	}
	id, err := c.uploadContent(ctx, d.Key, p.File)
	if err == nil {
		err = d.Save(ctx, id+tag)
	}
	if err != nil {
		if _, known := errors.AsType[*outbox.SendError](classifyError(err)); !known {
			err = outbox.RetryAfter(err, 0) // nothing is visible before completeUpload
		}
		return "", err
	}
	return id + tag, c.completeUpload(ctx, d.Key, id, p)
}

func (c *Client) uploadContent(ctx context.Context, key string, f *Upload) (id string, err error) {
	var uploadTarget *slack.GetUploadURLExternalResponse
	err = c.tryCall(ctx, "files.getUploadURLExternal", "", key, func() (err error) {
		uploadTarget, err = c.api.GetUploadURLExternalContext(ctx, slack.GetUploadURLExternalParameters{FileName: f.Name, FileSize: len(f.Data)})
		return err
	})
	if err != nil {
		return "", err
	}
	err = c.api.UploadToURL(ctx, slack.UploadToURLParameters{UploadURL: uploadTarget.UploadURL, Filename: f.Name, Reader: bytes.NewReader(f.Data)})
	return uploadTarget.FileID, wrapAPIError("uploading the file", err)
}

func (c *Client) completeUpload(ctx context.Context, key, id string, p Part) error {
	return c.tryCall(ctx, "files.completeUploadExternal", "", key, func() error {
		_, err := c.api.CompleteUploadExternalContext(ctx, slack.CompleteUploadExternalParameters{
			Files: []slack.FileSummary{{ID: id, Title: p.File.Name}}, Channel: p.Channel, ThreadTimestamp: p.Thread,
		})
		return err
	})
}

// checkShare returns nil if the file shows in the channel, or did until
// someone deleted it.
func (c *Client) checkShare(ctx context.Context, key, id, channel string) error {
	err := c.tryCall(ctx, "files.info", "", key, func() error {
		f, _, _, err := c.api.GetFileInfoContext(ctx, id, 1, 1)
		if err == nil && len(f.Shares.Public[channel])+len(f.Shares.Private[channel]) == 0 {
			return errNotShared
		}
		return err
	})
	if hasErrorName(err, "file_deleted") {
		return nil
	}
	return err
}

// findUpload may report a file as absent when its share is only delayed. That is safe: Send then
// completes the same file ID, which cannot be shared twice.
func (c *Client) findUpload(ctx context.Context, d *outbox.Delivery, p Part) (string, error) {
	id, ok := strings.CutSuffix(d.Note, p.File.computeTag())
	if !ok {
		return "", nil
	}
	switch err := c.checkShare(ctx, d.Key, id, p.Channel); {
	case err == nil:
		return d.Note, nil
	case errors.Is(err, errNotShared) || hasErrorName(err, "file_not_found"):
		return "", nil
	default:
		return "", err
	}
}
