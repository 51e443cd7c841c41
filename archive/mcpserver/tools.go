// Package mcpserver serves an archive as read-only MCP tools, with the names
// and arguments of slack-archive-mcp's.
//
// [New] gives a server for any transport, such as stdio. [Serve] and [Handler]
// give stateless Streamable HTTP. Each tool reads as one audience and writes nothing, and
// [Serve] does not listen beyond loopback with no token unless it is told to.
package mcpserver

import (
	"context"
	"encoding/json"
	"errors"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/archive"
)

// New returns a server whose tools read the archive as the audience.
func New(a *archive.Archive, audience archive.Audience) *mcp.Server {
	version := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	s := mcp.NewServer(&mcp.Implementation{Name: "postern-archive", Version: version}, &mcp.ServerOptions{
		Instructions: "A read-only archive of Slack exports. Search, read a hit's thread or context before you interpret it, and cite its citation.uri. " +
			"A gap in the exports is not evidence that nothing was said. " + archive.Untrusted,
	})
	AddTools(s, a, audience)
	s.AddReceivingMiddleware(flattenResults)
	return s
}

type generationArg struct {
	Generation string `json:"generation,omitempty" jsonschema:"the generation of an earlier result; the call fails if the archive has changed since"`
}

type pagingArgs struct {
	Limit  int `json:"limit,omitempty"`
	Offset int `json:"offset,omitempty" jsonschema:"the nextOffset of the page before"`
	generationArg
}

func (p pagingArgs) toPage() archive.Page {
	return archive.Page{Limit: p.Limit, Offset: p.Offset, Generation: p.Generation}
}

type searchArgs struct {
	Query  string       `json:"query" jsonschema:"plain text, with no operators; case and accents are ignored"`
	Mode   archive.Mode `json:"mode,omitempty" jsonschema:"all words, any word, the phrase, or the exact substring (for URLs, code and punctuation)"`
	Prefix bool         `json:"prefix,omitempty" jsonschema:"in all and any, also match the words that start with each word"`
	filterArgs
	Sort     archive.Sort `json:"sort,omitempty"`
	Stemming bool         `json:"stemming,omitempty" jsonschema:"in all and any, also match the inflected forms of each word"`
	Partial  bool         `json:"partial,omitempty" jsonschema:"in all, if no message has every word, return the best that have some, with partial set in the result"`
	formArg
	pagingArgs
}

type filterArgs struct {
	Channel string `json:"channel,omitempty" jsonschema:"a channel's id, or any name that it has had"`
	Author  string `json:"author,omitempty" jsonschema:"a person's id or name"`
	After   string `json:"after,omitempty" jsonschema:"inclusive; YYYY-MM-DD in UTC, or an ISO timestamp with its zone"`
	Before  string `json:"before,omitempty" jsonschema:"exclusive; as after"`
}

func (f filterArgs) parseTimes() (after, before time.Time, err error) {
	after, afterErr := archive.ParseTime(f.After)
	before, beforeErr := archive.ParseTime(f.Before)
	return after, before, errors.Join(afterErr, beforeErr)
}

type listArgs struct {
	filterArgs
	Sort archive.Sort `json:"sort,omitempty"`
	formArg
	pagingArgs
}

type formArg struct {
	Compact bool `json:"compact,omitempty" jsonschema:"return only each message's uri, channel, author, time and text, which saves most of the tokens"`
}

func (f formArg) isCompact() bool { return f.Compact }

type idArg struct {
	ID string `json:"id" jsonschema:"a message's id, archive:// citation or Slack permalink"`
}

type messageArgs struct {
	idArg
	Versions bool `json:"versions,omitempty" jsonschema:"add each export's observation of the message, with its original JSON unless that has edited or deleted text"`
	pagingArgs
}

type threadArgs struct {
	idArg
	formArg
	pagingArgs
}

type contextArgs struct {
	idArg
	Before int `json:"before,omitempty" jsonschema:"how many earlier messages"`
	After  int `json:"after,omitempty" jsonschema:"how many later messages"`
	formArg
	generationArg
}

// AddTools adds the archive's seven tools to a server of your own.
func AddTools(s *mcp.Server, a *archive.Archive, audience archive.Audience) {
	addTool(s, "archive_status", "The archive's generation, exports, coverage, counts and import warnings.",
		func(ctx context.Context, _ struct{}) (*archive.Status, error) { return a.Status(ctx, audience) })
	addTool(s, "list_channels", "The channels, with their ids, earlier names and the span of their messages.",
		func(ctx context.Context, in pagingArgs) (*archive.ChannelList, error) {
			return a.Channels(ctx, in.toPage(), audience)
		})
	addTool(s, "search", "Search messages, their attachments and file previews, ranked by BM25 or by time. Keywords and whole questions both work. An empty result states the archive's coverage.",
		func(ctx context.Context, in searchArgs) (*archive.Results, error) {
			after, before, err := in.parseTimes()
			if err != nil {
				return nil, err
			}
			return a.Search(ctx, archive.Query{Text: in.Query, Mode: in.Mode, Prefix: in.Prefix, Channel: in.Channel, Author: in.Author,
				After: after, Before: before, Sort: in.Sort, NoStemming: !in.Stemming, NoPartial: !in.Partial, Page: in.toPage(), Audience: audience})
		})
	addTool(s, "list_messages", "The messages of a channel or an author by date, with thread replies. It takes no search word.",
		func(ctx context.Context, in listArgs) (*archive.Results, error) {
			after, before, err := in.parseTimes()
			if err != nil {
				return nil, err
			}
			return a.List(ctx, archive.ListQuery{Channel: in.Channel, Author: in.Author, After: after, Before: before, Sort: in.Sort, Page: in.toPage(), Audience: audience})
		})
	addTool(s, "get_message", "One message's preferred version and, if asked for, all its observations.",
		func(ctx context.Context, in messageArgs) (*archive.LookupResult, error) {
			return a.Message(ctx, archive.Lookup{ID: in.ID, Page: in.toPage(), Audience: audience}, in.Versions)
		})
	addTool(s, "get_thread", "The parent and replies of the thread that a message is in, oldest first.",
		func(ctx context.Context, in threadArgs) (*archive.Thread, error) {
			return a.Thread(ctx, archive.Lookup{ID: in.ID, Page: in.toPage(), Audience: audience})
		})
	addTool(s, "get_context", "The messages just before and after one in its channel, in threads or not.",
		func(ctx context.Context, in contextArgs) (*archive.MessageContext, error) {
			return a.Context(ctx, archive.Lookup{ID: in.ID, Page: archive.Page{Generation: in.Generation}, Audience: audience}, in.Before, in.After)
		})
}

// addTool registers a tool whose result is Out with a notice as its first member.
func addTool[In, Out any](s *mcp.Server, name, description string, call func(context.Context, In) (*Out, error)) {
	in, out := schemaFor[In](), schemaFor[Out]()
	applyLimits(in)
	allowCompact(out)
	out.Properties["notice"] = &jsonschema.Schema{Type: "string"}
	out.Required = append(out.Required, "notice")
	tool := &mcp.Tool{Name: name, Description: description + " " + archive.Untrusted, InputSchema: in, OutputSchema: out,
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}}
	mcp.AddTool(s, tool, func(ctx context.Context, _ *mcp.CallToolRequest, args In) (*mcp.CallToolResult, any, error) {
		result, err := call(ctx, args)
		if err != nil {
			return nil, nil, err
		}
		form, ok := any(args).(interface{ isCompact() bool })
		encoded, err := encodeResult(result, ok && form.isCompact())
		return encoded, nil, err
	})
}

func schemaFor[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err) // T is fixed at compile time
	}
	return schema
}

const defaultContextCount = 10

// applyLimits adds the archive's limits and defaults to a tool's input schema.
func applyLimits(in *jsonschema.Schema) {
	for name, p := range in.Properties {
		setRange := func(minimum, maximum, defaultValue int) {
			p.Minimum, p.Maximum, p.Default = new(float64(minimum)), new(float64(maximum)), json.RawMessage(strconv.Itoa(defaultValue))
		}
		switch {
		case name == "query":
			p.MinLength, p.MaxLength = new(1), new(archive.MaxQueryLength)
		case name == "mode":
			p.Enum, p.Default = []any{"all", "any", "phrase", "exact"}, json.RawMessage(`"all"`)
		case name == "stemming" || name == "partial":
			p.Default = json.RawMessage("true")
		case name == "sort" && in.Properties["query"] == nil:
			p.Enum, p.Default = []any{"oldest", "newest"}, json.RawMessage(`"newest"`)
		case name == "sort":
			p.Enum, p.Default = []any{"relevance", "oldest", "newest"}, json.RawMessage(`"relevance"`)
		case name == "limit":
			setRange(1, archive.MaxLimit, archive.DefaultLimit)
		case name == "offset":
			setRange(0, archive.MaxOffset, 0)
		case (name == "before" || name == "after") && p.Type == "integer":
			setRange(0, archive.MaxContext, defaultContextCount)
		}
	}
}
