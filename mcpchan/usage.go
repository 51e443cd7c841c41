package mcpchan

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern"
)

const (
	// Claude Code writes its transcript asynchronously, so a Stop event may precede the last model call's entry.
	transcriptFlushTimeout = time.Second
	transcriptPollInterval = 25 * time.Millisecond
)

// tokenCounts holds the input, output, cache read and cache write tokens of model calls.
type tokenCounts [4]int64

// transcriptUsage counts the tokens in the transcripts of a session and its subagents.
type transcriptUsage struct {
	// since excludes the entries that a resumed session already had.
	since time.Time

	mu      sync.Mutex
	offsets map[string]int64       // of the first unread line, by path
	counted map[string]tokenCounts // by message ID; each block of a message has an entry of its own
	pending tokenCounts            // read, and not yet reported
	// isAnswered means that the main transcript ends with a model call that uses no tool.
	isAnswered bool
	// threads are those that the session worked for at the previous event.
	threads []*postern.Thread
}

// readEntries adds the new complete lines of one transcript to u.pending. The caller holds u.mu.
func (u *transcriptUsage) readEntries(path string, isMain bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Seek(u.offsets[path], io.SeekStart); err != nil {
		return err
	}
	for reader := bufio.NewReader(file); ; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		u.offsets[path] += int64(len(line))
		var entry struct {
			Type      string
			Timestamp time.Time
			Message   struct {
				ID         string
				StopReason string `json:"stop_reason"`
				Usage      struct {
					Input      int64 `json:"input_tokens"`
					Output     int64 `json:"output_tokens"`
					CacheRead  int64 `json:"cache_read_input_tokens"`
					CacheWrite int64 `json:"cache_creation_input_tokens"`
				}
			}
		}
		if json.Unmarshal(line, &entry) != nil || entry.Type != "assistant" || entry.Timestamp.Before(u.since) {
			continue
		}
		message, counted := entry.Message, u.counted[entry.Message.ID]
		for i, count := range (tokenCounts{message.Usage.Input, message.Usage.Output, message.Usage.CacheRead, message.Usage.CacheWrite}) {
			u.pending[i], counted[i] = u.pending[i]+max(count-counted[i], 0), max(count, counted[i])
		}
		if u.counted[message.ID] = counted; isMain {
			u.isAnswered = message.StopReason != "" && message.StopReason != "tool_use"
		}
	}
}

// readTranscripts reads the session's transcript at path, and those of its subagents. The caller holds u.mu.
func (u *transcriptUsage) readTranscripts(path string) error {
	if u.offsets == nil {
		u.offsets, u.counted = map[string]int64{}, map[string]tokenCounts{}
	}
	err := u.readEntries(path, true)
	_ = filepath.WalkDir(filepath.Join(strings.TrimSuffix(path, ".jsonl"), "subagents"), func(path string, entry fs.DirEntry, _ error) error { // most sessions have none
		if entry != nil && entry.Type().IsRegular() && filepath.Ext(path) == ".jsonl" {
			err = errors.Join(err, u.readEntries(path, false))
		}
		return nil
	})
	return err
}

// reportUsage reports the tokens since the previous event. Threads that may have caused them get equal shares, and
// work at the terminal alone is not counted. Call it before e changes the session's activity.
func (c *Channel) reportUsage(ctx context.Context, e event) {
	if !filepath.IsAbs(e.Transcript) {
		return
	}
	u, threads := &c.usage, c.activity.listThreads(e.Agent)
	u.mu.Lock()
	defer u.mu.Unlock()
	err := u.readTranscripts(e.Transcript)
	for deadline := time.Now().Add(transcriptFlushTimeout); e.Name == "Stop" && !u.isAnswered && time.Now().Before(deadline); err = u.readTranscripts(e.Transcript) {
		time.Sleep(transcriptPollInterval)
	}
	if e.Name == "Stop" && err != nil {
		c.bridge.Logger().Warn("cannot read token counts from Claude Code's transcript", "error", err)
	}
	if threads, u.threads = u.threads, threads; e.Name != "UserPromptSubmit" { // what precedes a prompt belongs to the previous one
		threads = u.threads
	}
	remaining := u.pending
	u.pending, u.isAnswered = tokenCounts{}, u.isAnswered && e.Name != "Stop" && e.Name != "UserPromptSubmit"
	for i, thread := range threads {
		var share tokenCounts
		for kind := range share {
			share[kind] = remaining[kind] / int64(len(threads)-i)
			remaining[kind] -= share[kind]
		}
		if err := thread.ReportUsage(ctx, postern.Usage{InputTokens: share[0], OutputTokens: share[1], CacheReadTokens: share[2], CacheWriteTokens: share[3]}); err != nil {
			c.bridge.Logger().Warn("Claude Code's usage is not recorded", "error", err)
		}
	}
}

// listThreads returns the threads that the subagent with that id may be working for, or the main agent if id is "".
func (w *sessionActivity) listThreads(id string) (threads []*postern.Thread) {
	w.mu.Lock()
	defer w.mu.Unlock()
	turns := w.turns
	if agent := w.agents[id]; agent != nil {
		turns = agent.candidates
	}
	for _, t := range turns {
		threads = append(threads, t.Thread)
	}
	return threads
}
