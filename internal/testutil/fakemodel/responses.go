package fakemodel

import (
	"encoding/json"
	"net/http"
	"strings"
)

// serveResponses serves OpenAI's Responses API, which Codex uses.
func (s *Server) serveResponses(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Tools []struct{ Name string }
		Input []struct {
			Type, Role      string
			Content, Output any
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	req := Request{Context: r.Context()}
	for _, tool := range body.Tools {
		req.Tools = append(req.Tools, tool.Name)
	}
	for _, item := range body.Input {
		message := Message{Role: item.Role}
		if message.addContent(item.Content); item.Type == "function_call_output" {
			message.Role = "tool"
			message.addContent(item.Output)
		}
		if message.Role != "developer" {
			req.Messages = append(req.Messages, message)
		}
	}
	a := s.runScript(req)
	writeEvent(w, object{"type": "response.created", "response": object{"id": "resp_" + a.id}})
	if a.Text != "" {
		item := object{"type": "message", "role": "assistant", "id": "msg_" + a.id, "content": []object{}}
		writeEvent(w, object{"type": "response.output_item.added", "item": item})
		writeEvent(w, object{"type": "response.output_text.delta", "delta": a.Text})
		item["content"] = []object{{"type": "output_text", "text": a.Text}}
		writeEvent(w, object{"type": "response.output_item.done", "item": item})
	}
	if a.Tool != "" {
		item := object{"type": "function_call", "call_id": "call_" + a.id, "name": a.Tool, "arguments": a.args}
		if i := strings.LastIndex(a.Tool, "__"); i > 0 { // an MCP server is a namespace
			item["namespace"], item["name"] = a.Tool[:i], a.Tool[i+2:]
		}
		writeEvent(w, object{"type": "response.output_item.done", "item": item})
	}
	writeEvent(w, object{"type": "response.completed", "response": object{"id": "resp_" + a.id, "usage": object{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}})
}

// CodexConfig returns a config.toml that points Codex at the server, and keeps it off the network.
func (s *Server) CodexConfig() string {
	return `model = "m"
model_provider = "local"
check_for_update_on_startup = false
[analytics]
enabled = false
[features]
plugins = false
apps = false
[model_providers.local]
name = "local"
base_url = "` + s.URL + `/v1"
wire_api = "responses"
`
}
