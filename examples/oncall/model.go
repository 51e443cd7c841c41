package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/postern/postern/policy"
)

const instructions = `You are on call. Answer with one JSON object: {"tool": "inspect" or "restart", "args": {"service": NAME}} to call a tool, or {"text": ANSWER} when you are done.`

// newModelClient returns a function that calls the chat completions endpoint under baseURL.
func newModelClient(baseURL, model string) func(context.Context, []string) (policy.Action, error) {
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	return func(ctx context.Context, transcript []string) (policy.Action, error) {
		body, _ := json.Marshal(map[string]any{"model": model, "messages": []message{{"system", instructions}, {"user", strings.Join(transcript, "\n")}}})
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, baseURL+"/chat/completions", bytes.NewReader(body))
		if err != nil {
			return policy.Action{}, err
		}
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return policy.Action{}, err
		}
		defer response.Body.Close()
		var completion struct{ Choices []struct{ Message message } }
		if json.NewDecoder(response.Body).Decode(&completion) != nil || len(completion.Choices) == 0 {
			return policy.Action{}, fmt.Errorf("the model returned no completion, with status %s", response.Status)
		}
		// Not a policy.Action, whose other fields a model must not set.
		var call struct {
			Tool, Text string
			Args       map[string]any
		}
		err = json.Unmarshal([]byte(completion.Choices[0].Message.Content), &call)
		return policy.Action{Tool: call.Tool, Args: call.Args, Text: call.Text}, err
	}
}
