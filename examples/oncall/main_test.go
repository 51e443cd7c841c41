package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/postern/postern"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/posterntest"
)

//go:embed policy.json
var rules string

// startModel serves a model that inspects, restarts, and then reports what it saw.
func startModel(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Messages []struct{ Content string } }
		if json.NewDecoder(r.Body).Decode(&request) != nil {
			return
		}
		transcript := strings.Split(request.Messages[1].Content, "\n")
		content := []string{`{"tool": "inspect"}`, `{"tool": "restart", "args": {"service": "api"}}`, fmt.Sprintf(`{"text": %q}`, transcript[len(transcript)-1])}[len(transcript)-1]
		fmt.Fprintf(w, `{"choices": [{"message": {"content": %q}}]}`, content)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestRestartNeedsTwoPeople(t *testing.T) {
	t.Parallel()
	b := &bot{newModelClient(startModel(t), "test"), func(*postern.Turn, policy.Action) (string, error) { return "done", nil }}
	s := posterntest.Start(t, b, b.listOptions()...)
	s.WriteAccess(`"policy": ` + rules)

	command := s.Command(posterntest.Member, "/oncall", "the api is slow")
	card := s.WaitForCard(command, "Allow")
	s.ClickButton(card, posterntest.Owner, "Allow")
	s.ClickButton(card, posterntest.CoOwner, "Allow")
	answer := s.WaitForReply(command, "restart: done")
	s.ClickButton(answer, posterntest.Member, "Acknowledge")
	s.WaitForReply(answer, "Acknowledged by "+posterntest.Member)
}

func TestGuaranteesHoldInRandomHistories(t *testing.T) {
	t.Parallel()
	model := newModelClient(startModel(t), "test")
	posterntest.Check(t, posterntest.Spec{Access: `"policy": ` + rules, Messages: []string{"the api is slow", "/oncall the api is down"}, Histories: 5,
		NewAgent: func(p *posterntest.Process) (postern.Agent, []postern.Option) {
			b := &bot{model, func(t *postern.Turn, call policy.Action) (string, error) { return "done", p.Perform(t, call) }}
			return b, b.listOptions()
		},
		Invariant: func(r posterntest.Result) error {
			for _, entry := range r.Journal {
				if entry.Outcome == "spent" && entry.Name == "restart" && len(entry.By) < 2 {
					return fmt.Errorf("a restart was approved only by %v", entry.By)
				}
			}
			return nil
		}})
}
