package acpchan

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"
)

// Selector categories.
const (
	categoryMode  = "mode"
	categoryModel = "model"
)

// A selector is the list of a session's modes or models, with the current choice.
type selector struct {
	option  string // the id of its configuration option, if it is one
	current string
	items   []configItem
}

// findItem returns the ID of the item whose value or name matches typed, ignoring case.
func (m selector) findItem(typed string) (string, bool) {
	i := slices.IndexFunc(m.items, func(item configItem) bool { return strings.EqualFold(item.Value, typed) })
	if i < 0 {
		i = slices.IndexFunc(m.items, func(item configItem) bool { return strings.EqualFold(item.Name, typed) })
	}
	if i < 0 {
		return "", false
	}
	return m.items[i].Value, true
}

func (s *session) getSelector(category string) selector {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *cmp.Or(s.selectors[category], new(selector))
}

// initState initializes the session from the response that opened it.
func (s *session) initState(o sessionResponse) {
	s.owner, s.openedAt = rand.Text(), time.Now()
	mode, model := &selector{current: o.Modes.Current}, &selector{current: o.Models.Current}
	for _, m := range o.Modes.Available {
		mode.items = append(mode.items, configItem{Value: m.ID, Name: m.Name})
	}
	for _, m := range o.Models.Available {
		model.items = append(model.items, configItem{Value: m.ID, Name: m.Name})
	}
	s.mu.Lock()
	s.selectors = map[string]*selector{categoryMode: mode, categoryModel: model}
	s.mu.Unlock()
	s.applyUpdate(&update{Type: "config_option_update", Options: o.Options})
}

// applyUpdate applies u if it is a session-level update, and reports whether it was.
func (s *session) applyUpdate(u *update) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch u.Type {
	case "available_commands_update":
		s.commands = u.Commands
	case "usage_update":
		s.usage.applyUpdate(u.usageUpdate)
	case "current_mode_update":
		if m := s.selectors[categoryMode]; m != nil {
			m.current = u.Mode
		}
	case "config_option_update":
		for _, option := range slices.Backward(u.Options) { // the first of a category counts
			current, ok := option.Current.(string)
			category := cmp.Or(option.Category, option.ID)
			if !ok || category != categoryMode && category != categoryModel {
				continue
			}
			m := &selector{option: option.ID, current: current}
			for _, item := range option.Options {
				if m.items = append(m.items, item.Options...); item.Value != "" {
					m.items = append(m.items, item)
				}
			}
			s.selectors[category] = m
		}
	default:
		return false
	}
	return true
}

func (s *session) selectItem(ctx context.Context, category, id string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, setupTimeout, errSetupTimeout)
	defer cancel()
	method, params := "session/set_"+category, object{"sessionId": s.id, category + "Id": id}
	if option := s.getSelector(category).option; option != "" {
		method, params = acp.AgentMethodSessionSetConfigOption, object{"sessionId": s.id, "configId": option, "value": id}
	}
	answer, err := sendRequest[sessionResponse](ctx, s.process, method, params)
	if err != nil {
		return fmt.Errorf("cannot choose the %s %s: %w", category, id, err)
	}
	s.mu.Lock()
	s.selectors[category].current = id
	s.mu.Unlock()
	s.applyUpdate(&update{Type: "config_option_update", Options: answer.Options})
	return nil
}

// restoreChoices restores the thread's mode and model. Without a mode that may be restored, it selects the one that
// requests permission.
func (s *session) restoreChoices(ctx context.Context) error {
	for _, category := range []string{categoryMode, categoryModel} {
		m := s.getSelector(category)
		id, ok := m.findItem(s.record.Selections[category])
		ok = ok && s.record.Selections[category] != "" && (category != categoryMode || s.canRestoreMode(id, m.current))
		if !ok && category == categoryMode && s.agent.profile.Mode != "" && !s.agent.profile.IsAskingMode(m.current) {
			if id, ok = m.findItem(s.agent.profile.Mode); !ok && m.current != "" {
				return fmt.Errorf("the agent does not offer the mode %q, in which it requests permission; update it", s.agent.profile.Mode)
			}
		}
		if ok && id != m.current {
			if err := s.selectItem(ctx, category, id); err != nil {
				return err
			}
		}
	}
	return nil
}

// canRestoreMode reports whether stored may replace current. A mode that is not known to request permission needs an
// admin's choice, unless the alternative is an agent's default that is not known to either.
func (s *session) canRestoreMode(stored, current string) bool {
	p := s.agent.profile
	return p.IsAskingMode(stored) || s.record.IsModeFromAdmin || p.Mode == "" && !p.IsAskingMode(current)
}
