package fakemodel

import (
	"encoding/json"
	"net/http"
	"strings"
)

// GeminiSettings is a .gemini/settings.json that selects the API key, and keeps Gemini CLI off the network.
const GeminiSettings = `{"security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}}, "privacy": {"usageStatisticsEnabled": false},
	"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}, "tools": {"useRipgrep": false}, "model": {"name": "gemini-2.5-flash"}}`

// GeminiEnv points Gemini CLI at the server. It needs GeminiSettings too.
func (s *Server) GeminiEnv() []string {
	return []string{"GOOGLE_GEMINI_BASE_URL=" + s.URL, "GEMINI_API_KEY=none", "GEMINI_CLI_NO_RELAUNCH=true"}
}

func (s *Server) serveGemini(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Tools    []struct{ FunctionDeclarations []struct{ Name string } }
		Contents []struct {
			Role  string
			Parts []struct {
				Text             string
				FunctionResponse json.RawMessage
			}
		}
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	req := Request{Context: r.Context()}
	for _, tool := range body.Tools {
		for _, function := range tool.FunctionDeclarations {
			req.Tools = append(req.Tools, function.Name)
		}
	}
	for _, content := range body.Contents {
		message := Message{Role: strings.Replace(content.Role, "model", "assistant", 1)}
		for _, part := range content.Parts {
			if message.addContent(part.Text + string(part.FunctionResponse)); part.FunctionResponse != nil {
				message.Role = "tool"
			}
		}
		req.Messages = append(req.Messages, message)
	}
	a := s.runScript(req)
	var parts []object
	if a.Text != "" {
		parts = append(parts, object{"text": a.Text})
	}
	if a.Tool != "" {
		parts = append(parts, object{"functionCall": object{"name": a.Tool, "args": json.RawMessage(a.args)}})
	}
	result := object{"candidates": []object{{"content": object{"role": "model", "parts": parts}, "finishReason": "STOP"}}, "totalTokens": 1}
	if strings.HasSuffix(r.PathValue("call"), ":streamGenerateContent") {
		writeEvent(w, result)
	} else {
		writeJSON(w, result)
	}
}
