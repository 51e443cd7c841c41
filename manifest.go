package postern

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/postern/postern/internal/jsonc"
)

// ExtendManifest returns a Slack app manifest in JSON, such as the output of "postern setup --manifest", with the
// slash commands and shortcuts of handlers and the scope that they need. It replaces entries of the same name.
func ExtendManifest(manifest []byte, handlers ...Handler) ([]byte, error) {
	if err := validateHandlers(handlers); err != nil {
		return nil, err
	}
	var root map[string]any
	if err := jsonc.Decode("the manifest", manifest, &root); err != nil || root == nil {
		return nil, cmp.Or(err, errors.New("the manifest must be a JSON object"))
	}
	getObject := func(parent map[string]any, key string) map[string]any {
		if _, ok := parent[key].(map[string]any); !ok {
			parent[key] = map[string]any{}
		}
		return parent[key].(map[string]any)
	}
	for _, h := range handlers {
		if h.Action != "" {
			continue
		}
		description := cmp.Or(h.Description, h.Command, h.Shortcut)
		list, idKey, entry := "slash_commands", "command", map[string]any{"command": h.Command, "description": description, "should_escape": false}
		if h.Shortcut != "" {
			if utf8.RuneCountInString(description) > 24 {
				return nil, fmt.Errorf("handler %q: Description must have at most 24 characters", h.getKey())
			}
			list, idKey, entry = "shortcuts", "callback_id", map[string]any{"type": "message", "callback_id": h.Shortcut, "name": description, "description": description}
		}
		features, scopes := getObject(root, "features"), getObject(getObject(root, "oauth_config"), "scopes")
		entries, _ := features[list].([]any)
		features[list] = append(slices.DeleteFunc(entries, func(e any) bool { old, _ := e.(map[string]any); return old[idKey] == entry[idKey] }), entry)
		if botScopes, _ := scopes["bot"].([]any); !slices.Contains(botScopes, "commands") {
			scopes["bot"] = append(botScopes, "commands")
		}
	}
	return json.MarshalIndent(root, "", "  ")
}
