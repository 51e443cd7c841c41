// Package fakemodel is a scripted language model on loopback, for testing real
// agents. It speaks OpenAI's chat completions and responses, Anthropic's messages, and Gemini's API.
package fakemodel

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
)

// A Request is what an agent asks the model.
type Request struct {
	// Context ends when the agent hangs up.
	Context context.Context
	// Tools names the tools on offer. A request with none is usually for a title or a summary.
	Tools []string
	// Messages is the conversation, without the system prompt.
	Messages []Message
	// System is the text of the messages with the role "system".
	System string
}

// A Message is one message of a conversation.
type Message struct {
	// Role is "user", "assistant", or "tool" for one that holds a tool's result.
	Role, Text string
	Images     int
}

// Last returns the newest message.
func (r Request) Last() Message {
	if len(r.Messages) == 0 {
		return Message{}
	}
	return r.Messages[len(r.Messages)-1]
}

// Text returns the whole conversation.
func (r Request) Text() string {
	var b strings.Builder
	for _, m := range r.Messages {
		b.WriteString(m.Text + "\n")
	}
	return b.String()
}

// Tool returns the tool on offer whose name ends so, in any letter case, or "".
func (r Request) Tool(ending string) string {
	i := slices.IndexFunc(r.Tools, func(name string) bool { return strings.EqualFold(name, ending) })
	if i < 0 {
		i = slices.IndexFunc(r.Tools, func(name string) bool { return strings.HasSuffix(strings.ToLower(name), strings.ToLower(ending)) })
	}
	if i < 0 {
		return ""
	}
	return r.Tools[i]
}

// A Reply is text, a call of a tool, or both.
type Reply struct {
	Text, Tool string
	Args       map[string]any
	// InputTokens and OutputTokens are the usage that OpenAI's chat API and Anthropic's report. Zero means 1.
	InputTokens, OutputTokens int
}

// A Server answers with its script, which is called on many goroutines.
type Server struct {
	// URL is the base for Anthropic's clients. OpenAI's take URL + "/v1".
	URL    string
	http   *httptest.Server
	script func(Request) Reply
	ids    atomic.Int64
}

// Start serves a script until Close.
func Start(script func(Request) Reply) *Server {
	s := &Server{script: script}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", s.newHandler(writeOpenAI))
	mux.HandleFunc("POST /v1/messages", s.newHandler(writeAnthropic))
	mux.HandleFunc("POST /v1/messages/count_tokens", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, object{"input_tokens": 1}) })
	mux.HandleFunc("POST /v1/responses", s.serveResponses)
	mux.HandleFunc("POST /v1beta/models/{call}", s.serveGemini)
	s.http = httptest.NewServer(mux)
	s.URL = s.http.URL
	return s
}

// Close hangs up on every agent, and waits for the script.
func (s *Server) Close() {
	s.http.CloseClientConnections()
	s.http.Close()
}

type object = map[string]any

// An response is a Reply to be written.
type response struct {
	Reply
	id, model, args string
	stream          bool
}

func (s *Server) newHandler(write func(http.ResponseWriter, response)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Model  string
			Stream bool
			Tools  []struct {
				Name     string
				Function struct{ Name string }
			}
			Messages []struct {
				Role    string
				Content any
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		req := Request{Context: r.Context()}
		for _, tool := range body.Tools {
			req.Tools = append(req.Tools, tool.Name+tool.Function.Name)
		}
		for _, m := range body.Messages {
			message := Message{Role: m.Role}
			if message.addContent(m.Content); m.Role == "system" {
				req.System += message.Text
			} else {
				req.Messages = append(req.Messages, message)
			}
		}
		a := s.runScript(req)
		a.model, a.stream = body.Model, body.Stream
		write(w, a)
	}
}

func (s *Server) runScript(req Request) response {
	a := response{Reply: s.script(req), id: fmt.Sprint(s.ids.Add(1)), args: "{}"}
	a.InputTokens, a.OutputTokens = max(a.InputTokens, 1), max(a.OutputTokens, 1)
	if args, err := json.Marshal(a.Args); err == nil && a.Args != nil {
		a.args = string(args)
	}
	return a
}

func (m *Message) addContent(content any) {
	switch content := content.(type) {
	case string:
		m.Text += content + "\n"
	case []any:
		for _, part := range content {
			m.addContent(part)
		}
	case object:
		switch content["type"] {
		case "image", "image_url":
			m.Images++
		case "tool_result":
			m.Role = "tool"
			m.addContent(content["content"])
		default:
			m.addContent(content["text"])
		}
	}
}

func writeJSON(w http.ResponseWriter, v any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // the agent may have hung up
}

func writeEvent(w http.ResponseWriter, event object) {
	w.Header().Set("Content-Type", "text/event-stream")
	if name, ok := event["type"]; ok {
		fmt.Fprintf(w, "event: %s\n", name)
	}
	data, _ := json.Marshal(event) // it is made of strings and numbers
	fmt.Fprintf(w, "data: %s\n\n", data)
}

func writeOpenAI(w http.ResponseWriter, a response) {
	message, reason := object{"role": "assistant", "content": a.Text}, "stop"
	if a.Tool != "" {
		reason = "tool_calls"
		message["tool_calls"] = []object{{"index": 0, "id": "call_" + a.id, "type": "function", "function": object{"name": a.Tool, "arguments": a.args}}}
	}
	wrap := func(choice object) object {
		choice["index"] = 0
		return object{"id": "chat_" + a.id, "created": 1, "model": a.model, "choices": []object{choice},
			"usage": object{"prompt_tokens": a.InputTokens, "completion_tokens": a.OutputTokens, "total_tokens": a.InputTokens + a.OutputTokens}}
	}
	if !a.stream {
		writeJSON(w, wrap(object{"message": message, "finish_reason": reason}))
		return
	}
	writeEvent(w, wrap(object{"delta": message}))
	writeEvent(w, wrap(object{"delta": object{}, "finish_reason": reason}))
	fmt.Fprint(w, "data: [DONE]\n\n")
}

func writeAnthropic(w http.ResponseWriter, a response) {
	type part struct{ whole, start, delta object }
	var parts []part
	reason := "end_turn"
	if a.Text != "" {
		parts = append(parts, part{object{"type": "text", "text": a.Text}, object{"type": "text", "text": ""}, object{"type": "text_delta", "text": a.Text}})
	}
	if a.Tool != "" {
		use := func(input string) object {
			return object{"type": "tool_use", "id": "toolu_" + a.id, "name": a.Tool, "input": json.RawMessage(input)}
		}
		parts, reason = append(parts, part{use(a.args), use("{}"), object{"type": "input_json_delta", "partial_json": a.args}}), "tool_use"
	}
	content, usage := []object{}, object{"input_tokens": a.InputTokens, "output_tokens": a.OutputTokens}
	message := object{"id": "msg_" + a.id, "type": "message", "role": "assistant", "model": a.model, "content": content, "usage": usage}
	if !a.stream {
		for _, p := range parts {
			content = append(content, p.whole)
		}
		message["content"], message["stop_reason"] = content, reason
		writeJSON(w, message)
		return
	}
	writeEvent(w, object{"type": "message_start", "message": message})
	for i, p := range parts {
		writeEvent(w, object{"type": "content_block_start", "index": i, "content_block": p.start})
		writeEvent(w, object{"type": "content_block_delta", "index": i, "delta": p.delta})
		writeEvent(w, object{"type": "content_block_stop", "index": i})
	}
	writeEvent(w, object{"type": "message_delta", "delta": object{"stop_reason": reason}, "usage": usage})
	writeEvent(w, object{"type": "message_stop"})
}

// ClaudeEnv points Claude Code at the server, and keeps it off the network.
func (s *Server) ClaudeEnv() []string {
	return []string{"ANTHROPIC_BASE_URL=" + s.URL, "ANTHROPIC_API_KEY=none", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
		"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1"}
}

// OpenCodeEnv points OpenCode at the server, and keeps it off the network. It leaves its permissions as they come.
func (s *Server) OpenCodeEnv() []string {
	return []string{"OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_DEFAULT_PLUGINS=1", "OPENCODE_DISABLE_LSP_DOWNLOAD=1",
		"npm_config_offline=true",
		`OPENCODE_CONFIG_CONTENT={"model":"local/m","enabled_providers":["local"],"share":"disabled","provider":{"local":{"npm":"@ai-sdk/openai-compatible",` +
			`"models":{"m":{"name":"m","cost":{"input":3,"output":15},"limit":{"context":200000,"output":8000},"attachment":true,"modalities":{"input":["text","image"],"output":["text"]}}},"options":{"baseURL":"` + s.URL + `/v1","apiKey":"none"}}}}`}
}
