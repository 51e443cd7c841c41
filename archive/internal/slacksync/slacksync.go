// Package slacksync reads what an archive lacks from Slack's Web API, and writes it in the layout of an export.
package slacksync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/database"
	"github.com/postern/postern/archive/internal/export"
)

const pageSize = "500"

// Job is one sync. Every field except Base is required.
type Job struct {
	Client *Client
	Base   *database.Conn // the current generation; nil if there is none
	// StateDir holds the responses of an unfinished run. The caller removes it after publishing.
	StateDir string
	// OutputDir is created, and receives the export.
	OutputDir            string
	Window, ThreadWindow time.Duration
	Progress             func(channel string, done, total, records int)
}

// Result describes what a Job wrote.
type Result struct {
	TeamID                           string
	StartedAt                        time.Time
	Changed, Resumed                 bool
	Channels, Added, Edited, Deleted int
	Problems                         []string
}

// Run fetches the users, the bot's channels with their members, and the new, edited and deleted messages.
func (j *Job) Run(ctx context.Context) (*Result, error) {
	result, err := j.runOnce(ctx)
	if hasErrorCode(err, "invalid_cursor") { // a saved cursor has expired
		if err := errors.Join(os.RemoveAll(j.StateDir), os.RemoveAll(j.OutputDir)); err != nil {
			return nil, err
		}
		return j.runOnce(ctx)
	}
	return result, err
}

func (j *Job) runOnce(ctx context.Context) (*Result, error) {
	c := catalog.New()
	if j.Base != nil {
		if c = catalog.Read(j.Base); j.Base.Err != nil {
			return nil, j.Base.Err
		}
	}
	c.BuildMaps()
	identity, err := j.Client.callMethod(ctx, "auth.test", nil)
	if err != nil {
		return nil, err
	}
	if err := c.CheckWorkspace(&export.Layout{Teams: export.Distinct(identity.TeamID, identity.OrgID)}); err != nil {
		return nil, fmt.Errorf("SLACK_BOT_TOKEN: %w", err)
	}
	s, isResumed, err := j.loadState(c.Generation, identity.TeamID)
	if err != nil {
		return nil, err
	}
	result := &Result{TeamID: identity.TeamID, StartedAt: s.StartedAt, Resumed: isResumed}
	layout, err := j.fetchLists(ctx, c, result)
	if err != nil {
		return nil, err
	}
	if err := c.CheckWorkspace(layout); err != nil {
		return nil, fmt.Errorf("SLACK_BOT_TOKEN: %w", err)
	}
	before, errBefore := json.Marshal(c, export.Lenient)
	c.Merge(layout)
	after, errAfter := json.Marshal(c, export.Lenient)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return nil, err
	}
	result.Changed = j.Base == nil || !bytes.Equal(before, after)
	for i, listed := range layout.Conversations[:result.Channels] {
		reader := &channelReader{Job: j, catalog: c, channel: c.ChannelByID[listed.ID], result: result}
		reader.report = func() { j.Progress(listed.Name, i, result.Channels, reader.recordCount) }
		if err := reader.syncChannel(ctx); err != nil {
			return nil, fmt.Errorf("#%s: %w", listed.Name, err)
		}
		j.Progress(listed.Name, i+1, result.Channels, reader.recordCount)
	}
	return result, nil
}

var isChannelID = regexp.MustCompile(`^[A-Z0-9]+$`).MatchString

// fetchLists writes users.json and channels.json, and returns them decoded. It never uses saved responses,
// so that a resumed run has the current memberships. The first result.Channels conversations are those that
// the bot is in; the rest are the other channels of c that are public now.
func (j *Job) fetchLists(ctx context.Context, c *catalog.Catalog, result *Result) (*export.Layout, error) {
	users, channels := []export.User{}, []export.Conversation{}
	err := fetchPages(ctx, j.Client.callMethod, "users.list", url.Values{"limit": {pageSize}}, func(r *response) error { return appendDecoded(&users, r.Members) })
	if err == nil {
		err = fetchPages(ctx, j.Client.callMethod, "users.conversations", url.Values{"limit": {pageSize}, "types": {"public_channel,private_channel"}},
			func(r *response) error { return appendDecoded(&channels, r.Channels) })
	}
	joinedCount := len(channels)
	if err == nil {
		channels, err = j.appendUnjoined(ctx, c, channels)
	}
	if err != nil {
		return nil, err
	}
	readable := channels[:0]
	for i, ch := range channels {
		if !isChannelID(ch.ID) { // it becomes a directory name
			return nil, fmt.Errorf("users.conversations: invalid channel id %q", ch.ID)
		}
		ch.Members = nil
		err := fetchPages(ctx, j.Client.callMethod, "conversations.members", url.Values{"limit": {pageSize}, "channel": {ch.ID}},
			func(r *response) error { return appendDecoded(&ch.Members, r.Members) })
		if hasErrorCode(err, "channel_not_found", "not_in_channel") {
			result.Problems = append(result.Problems, fmt.Sprintf("#%s was not read: %v", ch.Name, err))
			continue
		} else if err != nil {
			return nil, fmt.Errorf("#%s: %w", ch.Name, err)
		}
		slices.Sort(ch.Members)
		if readable = append(readable, ch); i < joinedCount {
			result.Channels++
		}
	}
	if err := errors.Join(os.Mkdir(j.OutputDir, 0o700), j.writeList("users.json", users), j.writeList("channels.json", readable)); err != nil {
		return nil, err
	}
	e, err := export.Open(ctx, "sync", j.OutputDir, export.Limits{EntryBytes: math.MaxInt64})
	if err != nil {
		return nil, err
	}
	defer e.Close()
	e.Kind = export.SyncKind
	return e.ReadLayout(ctx)
}

// appendUnjoined appends to joined the other channels of c that Slack lists as public.
func (j *Job) appendUnjoined(ctx context.Context, c *catalog.Catalog, joined []export.Conversation) ([]export.Conversation, error) {
	unjoined := map[string]bool{}
	for _, ch := range c.Channels {
		if ch.Kind == export.Public || ch.MissingFrom != "" {
			unjoined[ch.ID] = true
		}
	}
	for _, ch := range joined {
		delete(unjoined, ch.ID)
	}
	if len(unjoined) == 0 {
		return joined, nil
	}
	var public []export.Conversation
	err := fetchPages(ctx, j.Client.callMethod, "conversations.list", url.Values{"limit": {pageSize}, "types": {"public_channel"}},
		func(r *response) error { return appendDecoded(&public, r.Channels) })
	return append(joined, slices.DeleteFunc(public, func(ch export.Conversation) bool { return !unjoined[ch.ID] })...), err
}

func appendDecoded[T any](list *[]T, values []jsontext.Value) error {
	for _, raw := range values {
		var v T
		if err := json.Unmarshal(raw, &v, export.Lenient); err != nil {
			return fmt.Errorf("decode Slack's response: %w", err)
		}
		*list = append(*list, v)
	}
	return nil
}

func (j *Job) writeList(name string, list any) error {
	data, err := json.Marshal(list, export.Lenient)
	return errors.Join(err, os.WriteFile(filepath.Join(j.OutputDir, name), data, 0o600))
}
