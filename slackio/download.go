package slackio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/slack-go/slack"
)

// ResolveFiles returns a copy of files in which those that Slack sent as an id alone, as it does in Slack Connect,
// are completed with files.info. A file whose lookup fails is named by its id.
func (c *Client) ResolveFiles(ctx context.Context, files []File) []File {
	files = slices.Clone(files)
	for i, f := range files {
		files[i], _ = c.resolveFile(ctx, f) // Download tries again, and reports the error
		files[i].Name = cmp.Or(files[i].Name, f.ID)
	}
	return files
}

func (c *Client) resolveFile(ctx context.Context, f File) (File, error) {
	if f.URL != "" || f.ID == "" || f.Unavailable != "" {
		return f, nil
	}
	info, err := callForResult(ctx, c, "files.info", func(ctx context.Context) (*slack.File, error) {
		info, _, _, err := c.api.GetFileInfoContext(ctx, f.ID, 1, 1)
		return info, err
	})
	if err == nil {
		f.Name, f.Type, f.Size, f.URL = cmp.Or(info.Name, info.Title), info.Mimetype, int64(info.Size), cmp.Or(info.URLPrivateDownload, info.URLPrivate)
	}
	return f, err
}

// hideURL removes the path and query from the URL in err, since they may be signed.
func hideURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		u, parseErr := url.Parse(urlErr.URL)
		if urlErr.URL = ""; parseErr == nil {
			urlErr.URL = u.Scheme + "://" + u.Host
		}
	}
	return err
}

// Download returns the content of f. It returns [ErrTooLarge] above limit bytes, and an error if
// f.URL is not on Slack's file host or the response is a sign-in page.
func (c *Client) Download(ctx context.Context, f File, limit int64) ([]byte, error) {
	body := &boundedBuffer{limit: limit}
	f, err := c.resolveFile(ctx, f)
	switch {
	case err != nil:
	case f.Unavailable != "":
		err = fmt.Errorf("it is unavailable in Slack (%s)", f.Unavailable)
	case f.Size > limit:
		err = ErrTooLarge
	case !c.isFileURL(f.URL):
		err = errors.New("it is not kept on Slack's file host; ask for it as an upload")
	default:
		err = hideURL(c.api.GetFileContext(ctx, f.URL, body))
	}
	// An HTML file is distinguished from the sign-in page by having the expected size.
	if err == nil && int64(len(body.data)) != f.Size && strings.HasPrefix(http.DetectContentType(body.data), "text/html") {
		err = errors.New("the response is a sign-in page; add the bot scope files:read, and install the app again")
	}
	if errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("%w: the limit is %d bytes", err, limit)
	}
	if err != nil {
		return nil, fmt.Errorf("downloading %q: %w", cmp.Or(f.Name, f.ID), err)
	}
	return body.data, nil
}

// isFileURL reports whether the token may be sent to address, which a message's author controls.
// It is false for every Web API method.
func (c *Client) isFileURL(address string) bool {
	u, err := url.Parse(address)
	switch {
	case err != nil:
		return false
	case onFileHost(u):
		return true
	case c.transport == nil: // slack-go allows only Slack's domains and the API's host
		return strings.HasPrefix(path.Clean(u.Path), "/files-pri/")
	}
	return c.transport.onAPIHost(u) && !strings.EqualFold(u.Hostname(), "slack.com") && !strings.HasPrefix(path.Clean(u.Path), c.transport.api.Path)
}

type boundedBuffer struct {
	data  []byte
	limit int64
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if int64(len(b.data)+len(p)) > b.limit {
		return 0, ErrTooLarge
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
