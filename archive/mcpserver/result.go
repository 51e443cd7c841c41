package mcpserver

import (
	"cmp"
	"context"
	stdjson "encoding/json"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern/postern/archive"
)

// compactMessage is the form of a message that a call with "compact" returns.
type compactMessage struct {
	URI       string `json:"uri"` // the citation, which every tool accepts as an id
	Channel   string `json:"channel"`
	Author    string `json:"author"`
	Time      string `json:"time"`
	Text      string `json:"text"` // in a search, the snippet
	InThread  bool   `json:"inThread,omitzero"`
	Truncated bool   `json:"truncated,omitzero"`
	Deleted   bool   `json:"deleted,omitzero"`
}

var compactForm = json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, m *archive.Message) error {
	text := cmp.Or(m.Snippet, m.Text)
	return json.MarshalEncode(enc, compactMessage{
		m.Citation.URI, m.Channel.Name, m.Author.Name, m.Timestamp[:len("2006-01-02T15:04")] + "Z", text,
		m.ThreadTS != nil, m.TextTruncated || text != m.Text, m.Deleted,
	})
}))

// allowCompact makes the message lists in an output schema accept both forms.
func allowCompact(out *jsonschema.Schema) {
	for _, name := range []string{"results", "messages"} {
		if list := out.Properties[name]; list != nil {
			list.Items = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{list.Items, schemaFor[compactMessage]()}}
		}
	}
}

var noticePrefix = `{"notice":` + strconv.Quote(archive.Untrusted)

// encodeResult returns result as structured content and as text, with the notice as its first member.
// Setting both spares the SDK's validation of each result against its schema, which tests do instead.
func encodeResult(result any, isCompact bool) (*mcp.CallToolResult, error) {
	options := jsontext.AllowInvalidUTF8(true)
	if isCompact {
		options = json.JoinOptions(options, compactForm)
	}
	encoded, err := json.Marshal(result, options)
	if err != nil {
		return nil, err
	}
	text := noticePrefix + "," + string(encoded[1:])
	out := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	if results, ok := result.(*archive.Results); ok && !isCompact {
		// The SDK encodes a struct in less than half the time that it takes to validate raw JSON.
		out.StructuredContent = struct {
			Notice string `json:"notice"`
			*archive.Results
		}{archive.Untrusted, results}
	} else {
		out.StructuredContent = stdjson.RawMessage(text)
	}
	return out, nil
}

// flatResult has the JSON form of a complete mcp.CallToolResult, whose nested MarshalJSON methods make
// encoding/json scan the content twice more.
type flatResult struct {
	mcp.ResultBase
	Content           [1]flatText `json:"content"`
	StructuredContent any         `json:"structuredContent"`
	ResultType        string      `json:"resultType"`
}

type flatText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// flattenResults is receiving middleware that converts the results of encodeResult to flatResult.
func flattenResults(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if r, ok := result.(*mcp.CallToolResult); ok && r != nil && !r.IsError && len(r.Content) == 1 {
			if text, ok := r.Content[0].(*mcp.TextContent); ok && strings.HasPrefix(text.Text, noticePrefix) {
				return &flatResult{mcp.ResultBase{Meta: r.Meta}, [1]flatText{{"text", text.Text}}, r.StructuredContent, "complete"}, err
			}
		}
		return result, err
	}
}
