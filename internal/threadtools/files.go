package threadtools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/state"
)

// MaxInlineTextBytes is the size limit of a text file in a prompt or a tool result.
const MaxInlineTextBytes = 1 << 20

// A FileInfo describes a file to the agent. It has no URL, since that may be signed.
type FileInfo struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Type        string `json:"type,omitempty"`
	Size        int64  `json:"size,omitempty"`
	Transcript  string `json:"transcript,omitempty"`
	Unavailable string `json:"unavailable,omitempty"`
	Untrusted   bool   `json:"untrusted,omitempty"`
}

// DescribeFiles returns the FileInfo of each file.
func DescribeFiles(files []postern.File) (infos []FileInfo) {
	for _, f := range files {
		infos = append(infos, FileInfo{f.ID, f.Name, f.Type, f.Size, f.Transcript, f.Unavailable, f.Untrusted})
	}
	return infos
}

// IsText reports whether data, the content of f, can be passed on as text.
func IsText(f postern.File, data []byte) bool {
	kind, _, _ := strings.Cut(f.Type, "/")
	return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 && f.Type != "application/pdf" && kind != "audio" && (kind != "image" || f.Type == "image/svg+xml")
}

// FormatFileURI returns the URI that identifies f as an embedded resource.
func FormatFileURI(f postern.File) string {
	return "slack://file/" + url.PathEscape(f.ID) + "/" + url.PathEscape(f.Name)
}

// FindMessage returns the message at ts under root, or at the top level if root is "", in a channel that t may read.
func FindMessage(ctx context.Context, t *postern.Thread, channel, root, ts string) (postern.HistoryMessage, error) {
	if !state.IsSlackTS(ts) {
		return postern.HistoryMessage{}, history.ErrNoMessage
	}
	page, err := t.History(ctx, postern.Query{Channel: channel, Thread: root, Before: state.FormatSlackTS(state.ParseSlackTS(ts).Add(time.Microsecond)), Limit: 1})
	if err != nil || len(page.Messages) == 0 || page.Messages[0].TS != ts {
		return postern.HistoryMessage{}, cmp.Or(err, history.ErrNoMessage)
	}
	return page.Messages[0], nil
}

// A FileRequest holds the arguments of ReadFile.
type FileRequest struct {
	Message      string `json:"message_id" jsonschema:"the id or ts of the message that has the file"`
	File         string `json:"file_id"`
	Conversation string `json:"conversation_id,omitempty" jsonschema:"the message's channel; without it, this conversation"`
	Thread       string `json:"thread_id,omitempty" jsonschema:"the message's thread, if it is a reply in another thread"`
}

// ReadFile returns the content of a file of a message that t may read.
func (Tools) ReadFile(ctx context.Context, t *postern.Thread, req FileRequest) (any, error) {
	channel, root := cmp.Or(req.Conversation, t.Channel), req.Thread
	if channel == t.Channel {
		root = cmp.Or(root, t.Root)
	}
	message, err := FindMessage(ctx, t, channel, root, req.Message)
	if errors.Is(err, history.ErrNoMessage) && root != "" {
		message, err = FindMessage(ctx, t, channel, "", req.Message)
	}
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(message.Files, func(f postern.File) bool { return f.ID == req.File })
	if i < 0 {
		return nil, fmt.Errorf("message %s has no file with file_id %.40q", message.TS, req.File)
	}
	file := message.Files[i]
	data, err := t.Download(ctx, file)
	var content mcp.Content
	switch isText := IsText(file, data); {
	case err != nil:
		return nil, err
	case isText && len(data) > MaxInlineTextBytes:
		return nil, fmt.Errorf("the file exceeds the limit of %d MiB for a text", MaxInlineTextBytes>>20)
	case isText:
		content = &mcp.TextContent{Text: string(data)}
	case strings.HasPrefix(file.Type, "image/"):
		content = &mcp.ImageContent{MIMEType: file.Type, Data: data}
	default:
		content = &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: FormatFileURI(file), MIMEType: file.Type, Blob: data}}
	}
	return []mcp.Content{&mcp.TextContent{Text: FormatJSON(DescribeFiles(message.Files)[i])}, content}, nil
}
