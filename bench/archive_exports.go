package main

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	slackChannels = 40
	slackPeople   = 500
	slackEpoch    = 1_600_041_600 // a midnight
)

// A slackHistory is a workspace's messages, of which any span of days can be exported.
type slackHistory struct {
	seed         uint64
	days, perDay int
	words        []string // commonest first
}

func newSlackHistory(b *Bench, messages int) *slackHistory {
	h := &slackHistory{seed: b.Seed, days: 100 * max(1, int(math.Round(math.Sqrt(float64(messages))/100)))}
	h.perDay = max(1, messages/h.days)
	r, seen := b.Rand(), map[string]bool{}
	for len(h.words) < 100_000 {
		word := make([]byte, 2+r.IntN(2)+int(math.Log10(float64(len(h.words)+1))*1.3))
		for i := range word {
			word[i] = "etaoinshrdlcumwfgypbvkjxqz"[min(r.IntN(26), r.IntN(26))]
		}
		if !seen[string(word)] && !strings.Contains(string(word), "xox") { // the baseline removes no tokens
			seen[string(word)], h.words = true, append(h.words, string(word))
		}
	}
	return h
}

// drawZipf draws a rank below n with a chance inverse to the rank, as words and channels are used.
func drawZipf(r *rand.Rand, n int) int { return int(math.Pow(float64(n+1), r.Float64())) - 1 }

func (h *slackHistory) generateSentence(r *rand.Rand, words int) string {
	var out strings.Builder
	for i := range words {
		if i > 0 {
			out.WriteString([]string{", ", ". ", "-", " "}[min(r.IntN(30), 3)])
		}
		out.WriteString(h.words[drawZipf(r, len(h.words))])
	}
	return out.String()
}

// generateDay returns a day's messages by channel, as the nth export has them. From one
// export to the next, one message in 50 gains a reaction and one in 200 is edited.
func (h *slackHistory) generateDay(day, nth int) [slackChannels][]map[string]any {
	r := rand.New(rand.NewPCG(h.seed, uint64(day)+1))
	var channels [slackChannels][]map[string]any
	for i := range h.perDay {
		channel, user := drawZipf(r, slackChannels), drawZipf(r, slackPeople)
		second := slackEpoch + day*86400 + i*86400/h.perDay
		text := h.generateSentence(r, 1+int(r.ExpFloat64()*19))
		m := map[string]any{"type": "message", "ts": fmt.Sprintf("%d.%06d", second, i), "user": fmt.Sprintf("U%08d", user), "team": "T00000001",
			"client_msg_id": fmt.Sprintf("%016x-%016x", r.Uint64(), r.Uint64()),
			"user_profile":  map[string]any{"real_name": fmt.Sprint("Person ", user), "name": fmt.Sprint("person", user), "is_restricted": false}}
		if earlier := channels[channel]; r.IntN(4) == 0 && len(earlier) > 0 {
			m["thread_ts"] = earlier[len(earlier)/4*4/2]["ts"]
		}
		if r.IntN(20) == 0 {
			text += " https://example.com/" + h.words[r.IntN(5000)] + "_" + h.words[r.IntN(5000)]
			m["attachments"] = []any{map[string]any{"title": "Page " + h.generateSentence(r, 4), "text": h.generateSentence(r, 25)}}
		}
		if edit := r.IntN(200); edit < nth {
			text += " amended"
			m["edited"] = map[string]any{"ts": fmt.Sprintf("%d.000000", second+60)}
		}
		if r.IntN(50) < nth {
			m["reactions"] = []any{map[string]any{"name": "eyes", "count": 1, "users": []string{"U00000001"}}}
		}
		m["text"] = text
		m["blocks"] = []any{map[string]any{"type": "rich_text", "elements": []any{
			map[string]any{"type": "rich_text_section", "elements": []any{map[string]any{"type": "text", "text": text}}}}}}
		channels[channel] = append(channels[channel], m)
	}
	return channels
}

// writeExport writes the days from one percentage of the history to another, as Slack would.
func (h *slackHistory) writeExport(dir string, nth, from, to int) string {
	path := filepath.Join(dir, fmt.Sprintf("export-%d.zip", nth))
	f := must(os.Create(path))
	z := zip.NewWriter(f)
	write := func(name string, v any) { must(must(z.Create(name)).Write(must(json.MarshalIndent(v, "", "    ")))) }
	var channels, users []any
	for i := range slackChannels {
		channels = append(channels, map[string]any{"id": fmt.Sprintf("C%08d", i), "name": fmt.Sprint("channel-", i)})
	}
	for i := range slackPeople {
		users = append(users, map[string]any{"id": fmt.Sprintf("U%08d", i), "name": fmt.Sprint("person", i), "team_id": "T00000001"})
	}
	write("channels.json", channels)
	write("users.json", users)
	for day := h.days * from / 100; day < h.days*to/100; day++ {
		for channel, messages := range h.generateDay(day, nth) {
			if messages != nil {
				write(fmt.Sprintf("channel-%d/%s.json", channel, time.Unix(int64(slackEpoch+day*86400), 0).UTC().Format(time.DateOnly)), messages)
			}
		}
	}
	panicIfError(z.Close())
	panicIfError(f.Close())
	return path
}
