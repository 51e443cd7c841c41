// Package setup takes a home from nothing to a working bot: the Slack app, its
// tokens, the agent, the first owner and a policy. Each step leaves alone what
// is there already, so all of it can be run again.
package setup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"

	"github.com/postern/postern/internal/jsonc"
	"github.com/postern/postern/slackio"
)

// A Feature is something that the bot can do, with what Slack must grant for it.
type Feature struct {
	Name    string   `json:"name"`
	Help    string   `json:"help"`
	Default bool     `json:"default"`
	Scopes  []string `json:"scopes"`
	Events  []string `json:"events,omitempty"`
}

// DMs is the feature that every app has.
const DMs = "dms"

const homeEvent = "app_home_opened"

// Features lists all that there are. A mention needs no scope of its own: it arrives as a message.
func Features() []Feature {
	const joined = "member_joined_channel"
	return []Feature{
		{DMs, "direct messages, replies and cards", true, []string{"chat:write", "im:history", "im:read", "im:write", "reactions:write", "users:read"}, []string{"message.im"}},
		{"channels", "public channels", true, []string{"channels:history", "channels:read"}, []string{"message.channels", joined}},
		{"private", "private channels", true, []string{"groups:history", "groups:read"}, []string{"message.groups", joined}},
		{"files", "files, in and out", true, []string{"files:read", "files:write"}, nil},
		{"home", "a Home tab with each person's approvals, turns, jobs and usage", true, []string{}, []string{homeEvent}},
		{"group-dms", "direct messages among several people", false, []string{"mpim:history", "mpim:read"}, []string{"message.mpim"}},
		{"usergroups", "user groups as approvers", false, []string{"usergroups:read"}, nil},
		{"pins", "bot manifests, which are pinned messages", false, []string{"pins:read", "pins:write"}, nil},
		{"agent-view", "Slack's agent interface: a status and Stop on each thread, and plans", false, []string{slackio.AgentViewScope}, []string{"agent_session_stopped", homeEvent}},
	}
}

// Needs returns the scopes and events of [DMs] and the named features; with none, of the default ones.
func Needs(features ...string) (scopes, events []string, err error) {
	var names, chosen []string
	for _, f := range Features() {
		names = append(names, f.Name)
	}
	for _, typed := range features {
		name, err := jsonc.OneOf(typed, names...)
		if err != nil {
			return nil, nil, fmt.Errorf("no such feature: %w", err)
		}
		chosen = append(chosen, name)
	}
	for _, f := range Features() {
		if f.Name == DMs || slices.Contains(chosen, f.Name) || len(chosen) == 0 && f.Default {
			scopes, events = mergeSorted(scopes, f.Scopes), mergeSorted(events, f.Events)
		}
	}
	return scopes, events, nil
}

// FindMissingScopes returns the needed scopes that are not granted; none if Slack did not say which are.
func FindMissingScopes(granted, needed []string) []string {
	return slices.DeleteFunc(slices.Clone(needed), func(scope string) bool { return granted == nil || slices.Contains(granted, scope) })
}

func mergeSorted(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

type object = map[string]any

const maxName = 35

// Manifest returns the manifest of an app with that name, "Postern" if empty, and those features.
func Manifest(name string, features ...string) (json.RawMessage, error) {
	name = cmp.Or(strings.TrimSpace(name), "Postern")
	if utf8.RuneCountInString(name) > maxName || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, fmt.Errorf("the app's name must be one line of at most %d characters", maxName)
	}
	base, _ := json.Marshal(object{"display_information": object{"name": name, "description": "An AI agent behind a gate, a policy and a signed journal"},
		"features": object{"bot_user": object{"display_name": formatBotHandle(name)}}})
	return extendManifest(base, features)
}

// formatBotHandle keeps to the characters that a bot's name may have.
func formatBotHandle(name string) string {
	plain, _, _ := transform.String(transform.Chain(norm.NFKD, runes.Remove(runes.In(unicode.Mn))), name) // neither can fail
	words := strings.FieldsFunc(strings.ToLower(plain), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' && r != '.'
	})
	return cmp.Or(strings.Join(words, "-"), "postern")
}

// extendManifest adds to a manifest what the features need, and keeps all else in it.
func extendManifest(manifest json.RawMessage, features []string) (json.RawMessage, error) {
	scopes, events, err := Needs(features...)
	if err != nil {
		return nil, err
	}
	root := object{}
	if err := json.Unmarshal(manifest, &root); err != nil || root == nil {
		return nil, fmt.Errorf("the app's manifest is no JSON object: %.40q", manifest)
	}
	at := func(path ...string) object {
		node := root
		for _, key := range path {
			if _, ok := node[key].(object); !ok {
				node[key] = object{}
			}
			node = node[key].(object)
		}
		return node
	}
	add := func(node object, key string, words []string) {
		present, _ := node[key].([]any)
		for _, word := range present {
			words = mergeSorted(words, []string{fmt.Sprint(word)})
		}
		node[key] = words
	}
	add(at("oauth_config", "scopes"), "bot", scopes)
	add(at("settings", "event_subscriptions"), "bot_events", events)
	at("settings")["socket_mode_enabled"] = true
	at("settings", "interactivity")["is_enabled"] = true
	if slices.Contains(scopes, slackio.AgentViewScope) {
		if view := at("features", "agent_view"); view["agent_description"] == nil {
			view["agent_description"] = cmp.Or(at("display_information")["description"], any("An AI agent"))
		}
	}
	tabs := at("features", "app_home") // without these two, nobody can type in the bot's DM
	tabs["messages_tab_enabled"], tabs["messages_tab_read_only_enabled"] = true, false
	if slices.Contains(events, homeEvent) {
		tabs["home_tab_enabled"] = true
	}
	return json.Marshal(root)
}

const appsPage = "https://api.slack.com/apps"

// ManifestLink returns the address at which Slack offers to make the app of [Manifest].
func ManifestLink(name string, features ...string) (string, error) {
	manifest, err := Manifest(name, features...)
	if err != nil {
		return "", err
	}
	return appsPage + "?new_app=1&manifest_json=" + strings.ReplaceAll(url.QueryEscape(string(manifest)), "+", "%20"), nil
}
