package ops

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/replay"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/policy"
)

const (
	// replayPeriod is how far back a check replays decisions.
	replayPeriod = 7 * 24 * time.Hour
	// maxListedChanges bounds the changed decisions in a check's response.
	maxListedChanges = 20
)

// Admitted lists whom access.json admits.
type Admitted struct {
	Owners []string `json:"owners"`
	// Channels holds each channel's allowFrom.
	Channels     map[string][]string `json:"channels"`
	ApproverKeys []string            `json:"approverKeys"`
}

func listAdmitted(access *gate.Access) Admitted {
	admitted := Admitted{orEmpty(access.AllowFrom), map[string][]string{}, orEmpty(slices.Sorted(maps.Keys(access.ApproverKeys)))}
	for id, channel := range access.Channels {
		admitted.Channels[id] = orEmpty(channel.AllowFrom)
	}
	return admitted
}

// listIDs returns the people and channels that rules admit or name as approvers.
func listIDs(rules *config.Rules) []string {
	ids := slices.Concat(rules.AllowFrom, rules.PostTo)
	for id, channel := range rules.Channels {
		ids = slices.Concat(ids, []string{id}, channel.AllowFrom, channel.AdminCommands.AllowFrom)
	}
	for _, rule := range rules.Policy.Rules() {
		ids = slices.Concat(ids, rule.Match.User, slices.DeleteFunc(slices.Clone(rule.ApproveBy), func(id string) bool { return !strings.ContainsAny(id[:1], "UW") }))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (h *Service) getAccess(context.Context, call, none) (Config, error) {
	return readRevisedFile(h.Dir, home.Access)
}

type accessDraft struct {
	Text string `json:"text"`
}

type accessEdit struct {
	Text string `json:"text"`
	// Change with no channel adds an owner, or removes the user everywhere. With no user it adds or removes the channel.
	Change  string `json:"change" oneof:"add remove"`
	User    string `json:"user,omitempty" id:"user"`
	Channel string `json:"channel,omitempty" id:"channel"`
}

// editAccess changes a draft as "postern access" changes the file, so comments are kept.
func (h *Service) editAccess(_ context.Context, _ call, in accessEdit) (accessDraft, error) {
	directory, err := os.MkdirTemp("", "postern-draft-")
	if err != nil {
		return accessDraft{}, err
	}
	defer os.RemoveAll(directory)
	path := filepath.Join(directory, home.Access)
	if err := os.WriteFile(path, []byte(in.Text), 0o600); err != nil {
		return accessDraft{}, err
	}
	switch file := gate.AccessFile(path); {
	case in.Change == "" || in.User+in.Channel == "":
		err = errors.New("give a change, and a member id, a channel id or both")
	case in.Change == "add" && in.User != "":
		err = file.Allow(in.User, in.Channel)
	case in.Change == "add":
		err = file.AddChannel(in.Channel, gate.Channel{RequireMention: true})
	case in.User != "":
		_, err = file.Remove(in.User, in.Channel)
	default:
		err = file.RemoveChannel(in.Channel)
	}
	if err != nil {
		return accessDraft{}, statusError{err, http.StatusBadRequest}
	}
	data, err := os.ReadFile(path)
	return accessDraft{string(data)}, err
}

type accessCheck struct {
	Admitted Admitted         `json:"admitted"`
	Findings []policy.Finding `json:"findings"`
	// UnknownIDs are new in the draft, and Slack gave no name for them.
	UnknownIDs []string `json:"unknownIds"`
	// Replay covers the last week, and lists the first of ChangedCount decisions.
	Replay       replay.Report `json:"replay"`
	ChangedCount int           `json:"changedCount"`
}

func parseDraft(text string) (*config.Rules, error) {
	rules, err := config.ParseRules(home.Access, []byte(text))
	if err != nil {
		return nil, Fail(http.StatusBadRequest, "%w; nothing was changed", err)
	}
	return rules, nil
}

func (h *Service) checkAccess(ctx context.Context, _ call, in accessDraft) (check accessCheck, err error) {
	rules, err := parseDraft(in.Text)
	if err != nil {
		return check, err
	}
	check.Admitted, check.Findings = listAdmitted(rules.Access), orEmpty(rules.Policy.Check())
	known := listIDs(admin.Of(h.Bridge).Rules.Current())
	added := slices.DeleteFunc(listIDs(rules), func(id string) bool { return slices.Contains(known, id) })
	added = added[:min(len(added), maxNames)]
	names := h.lookUpNames(ctx, added)
	check.UnknownIDs = orEmpty(slices.DeleteFunc(added, func(id string) bool { return names[id] != "" }))

	path, since := h.Dir.Path(home.Journal), time.Now().Add(-replayPeriod)
	after, err := journal.SeqAt(ctx, path, since)
	if err == nil {
		check.Replay, err = replay.Run(ctx, rules.Policy, path, journal.Query{After: after, Since: since})
	}
	check.ChangedCount = len(check.Replay.Changed)
	check.Replay.Changed = check.Replay.Changed[:min(check.ChangedCount, maxListedChanges)]
	return check, err
}

func (h *Service) setAccess(ctx context.Context, c call, next Config) (Config, error) {
	if _, err := parseDraft(next.Text); err != nil {
		return Config{}, err
	}
	if err := h.checkAccessIsWritable(); err != nil {
		return Config{}, err
	}
	saved := Config{computeRevision([]byte(next.Text)), next.Text}
	return saved, gate.AccessFile(h.Dir.Path(home.Access)).Replace(func([]byte) ([]byte, error) {
		current, err := readRevisedFile(h.Dir, home.Access)
		if err != nil {
			return nil, err
		}
		if current.Revision != next.Revision {
			return nil, Fail(http.StatusConflict, "access.json has changed since revision %q, so nothing was written; load it again, and repeat your edit", next.Revision)
		}
		return []byte(next.Text), admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, home.Access, "set to revision "+saved.Revision)
	})
}

func (h *Service) checkAccessIsWritable() error {
	if strings.EqualFold(strings.TrimSpace(h.Dir.Getenv("SLACK_ACCESS_MODE")), "static") {
		return Fail(http.StatusConflict, "SLACK_ACCESS_MODE is static, so access.json is never written; edit it by hand and restart")
	}
	return nil
}
