package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/zricethezav/gitleaks/v8/config"
	"github.com/zricethezav/gitleaks/v8/detect"

	"github.com/postern/postern/gate"
)

func init() {
	suites["gate"] = benchGate
	suites["firewall"] = benchFirewall
}

func benchGate(b *Bench) error {
	access := &gate.Access{Channels: map[string]gate.Channel{}}
	for i := range b.Size(100) {
		c := gate.Channel{RequireMention: true}
		for member := range 20 {
			c.AllowFrom = append(c.AllowFrom, fmt.Sprintf("U%08d", member))
		}
		access.Channels[fmt.Sprintf("C%08d", i)] = c
	}
	return b.Compare("Gate: one message", "no allocation to drop", Side{"postern", func() (Figures, error) {
		figures := Figures{}
		for want, user := range map[gate.Verdict]string{gate.Admit: "U00000019", gate.Drop: "U99999999"} {
			m := gate.Message{Channel: "C00000000", User: user, Mention: true}
			if got := access.Admit(m).Verdict; got != want {
				return nil, fmt.Errorf("got %v, want %v", got, want)
			}
			figures[want.String()+", ns"] = measureMeanNanos(func() { access.Admit(m) })
			figures[want.String()+", allocations"] = testing.AllocsPerRun(100, func() { access.Admit(m) })
		}
		return figures, nil
	}})
}

// generateTextWithTokens returns lines of words like a build's log, and the number of
// tokens in them: one in about every 50 kB.
func generateTextWithTokens(b *Bench, size int) (string, int) {
	r := b.Rand()
	words := strings.Fields(`the build of package main failed with error: cannot find module request returned status 200 in 35ms
		func (s *Server) if err != nil { return } https://example.com/a%20b skipping task-runner github.com/org/repo INFO WARN 2026-01-05T12:00:00Z`)
	var text strings.Builder
	tokens := 0
	for text.Len() < size {
		for range 12 {
			text.WriteString(words[r.IntN(len(words))] + " ")
		}
		if text.Len() > tokens*50_000 {
			shape := []struct {
				prefix string
				length int
			}{{"ghp_", 36}, {"xoxb-1234567890-9876543210-", 24}, {"glpat-", 20}, {"sk_live_", 24}}[tokens%4]
			text.WriteString(shape.prefix)
			for _, i := range r.Perm(52)[:shape.length] {
				text.WriteByte("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"[i])
			}
			tokens++
		}
		text.WriteByte('\n')
	}
	return text.String(), tokens
}

// newGitleaksDetector returns gitleaks' detector with only its rules for the kinds of
// token that the firewall knows.
func newGitleaksDetector() *detect.Detector {
	all := must(detect.NewDetectorDefaultConfig()).Config
	few := config.Config{Rules: map[string]config.Rule{}, Keywords: map[string]struct{}{}}
	for id, rule := range all.Rules {
		for _, kind := range []string{
			"slack-", "github-", "gitlab-pat", "aws-access", "gcp-api", "anthropic-", "openai-", "stripe-",
			"npm-", "pypi-", "huggingface-access", "age-", "private-key",
		} {
			if strings.HasPrefix(id, kind) {
				few.Rules[id] = rule
				for _, keyword := range rule.Keywords {
					few.Keywords[strings.ToLower(keyword)] = struct{}{}
				}
			}
		}
	}
	return detect.NewDetector(few)
}

func benchFirewall(b *Bench) error {
	// Only the firewall also seeks declared secrets, in each of their encodings.
	firewall := gate.NewFirewall(gate.Secret{Name: "a", Value: "correct-horse-battery"}, gate.Secret{Name: "b", Value: "Zm9vYmFyLXNlY3JldA"})
	detector := newGitleaksDetector()
	scan := func(name string, size int, count func(string) int) Side {
		text, tokens := generateTextWithTokens(b, size)
		return Side{name, func() (Figures, error) {
			start := time.Now()
			if found := count(text); found != tokens {
				return nil, fmt.Errorf("found %d of %d tokens", found, tokens)
			}
			return Figures{"ms per MB": time.Since(start).Seconds() * 1e9 / float64(len(text))}, nil
		}}
	}
	ours := func(text string) int {
		clean, _ := firewall.Redact(text)
		return strings.Count(clean, "[redacted:")
	}
	size := b.Size(1_000_000)
	return b.Compare("Firewall: scan 1 MB of text", "2x gitleaks, and linear", scan("postern", size, ours),
		scan("gitleaks", size, func(text string) int { return len(detector.DetectString(text)) }),
		scan("postern on ten times the text", 10*size, ours))
}
