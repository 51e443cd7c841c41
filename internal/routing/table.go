// Package routing decides which of a home's named agents serves a thread.
package routing

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/internal/jsonc"
)

// A Table holds the names of the agents, and where each may be used. All names are in lower case.
type Table struct {
	names        []string // sorted
	defaultAgent string
	channels     map[string][]string
	unassigned   []string // the default, and then the agents that no channel lists
}

// NewTable returns an error that names the value if a name is invalid, repeated or unknown.
// defaultAgent may be empty if there is one agent.
func NewTable[Names ~[]string](names []string, defaultAgent string, channels map[string]Names) (*Table, error) {
	t := &Table{channels: map[string][]string{}}
	for _, typed := range names {
		name, err := jsonc.Name(typed)
		if err != nil {
			return nil, fmt.Errorf("agents: %w", err)
		} else if slices.Contains(t.names, name) {
			return nil, fmt.Errorf("agents: the name %q is used twice; letter case does not distinguish names", name)
		}
		t.names = append(t.names, name)
	}
	slices.Sort(t.names)
	var err error
	switch {
	case len(t.names) == 0:
		return nil, errors.New("agents: there are none; name at least one")
	case defaultAgent != "":
		if t.defaultAgent, err = t.FindName(defaultAgent); err != nil {
			return nil, fmt.Errorf("defaultAgent: %w", err)
		}
	case len(t.names) > 1:
		return nil, fmt.Errorf("defaultAgent is missing; set it to one of: %s", strings.Join(t.names, ", "))
	default:
		t.defaultAgent = t.names[0]
	}
	isAssigned := map[string]bool{t.defaultAgent: true}
	for _, typedChannel := range slices.Sorted(maps.Keys(channels)) {
		channel, err := jsonc.ID(jsonc.Channel, typedChannel)
		if err != nil {
			return nil, fmt.Errorf("channelAgents: %w", err)
		} else if len(channels[typedChannel]) == 0 || t.channels[channel] != nil {
			return nil, fmt.Errorf("channelAgents: %s needs one entry, with at least one agent", channel)
		}
		for _, typed := range channels[typedChannel] {
			name, err := t.FindName(typed)
			if err != nil {
				return nil, fmt.Errorf("channelAgents of %s: %w", channel, err)
			}
			if isAssigned[name] = true; !slices.Contains(t.channels[channel], name) {
				t.channels[channel] = append(t.channels[channel], name)
			}
		}
	}
	t.unassigned = append([]string{t.defaultAgent}, slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return isAssigned[name] })...)
	return t, nil
}

// FindName returns the stored form of typed, or an error if no agent has that name.
func (t *Table) FindName(typed string) (string, error) {
	if name, err := jsonc.Name(typed); err == nil && slices.Contains(t.names, name) {
		return name, nil
	}
	return "", fmt.Errorf("there is no agent %+.80q; the agents are: %s", typed, strings.Join(t.names, ", "))
}

// ListNames returns all names, with the default first.
func (t *Table) ListNames() []string {
	return append([]string{t.defaultAgent}, slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return name == t.defaultAgent })...)
}

// ListAllowed returns the agents that may serve a conversation, with its default first. The caller must not modify the result.
func (t *Table) ListAllowed(channel string, isOwnerDM bool) []string {
	if listed := t.channels[channel]; listed != nil {
		return listed
	} else if isOwnerDM {
		return t.ListNames()
	}
	return t.unassigned
}
