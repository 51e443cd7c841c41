package archivecmd

import (
	"fmt"
	"os"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/jsonc"
)

const minTokenLength = 16

type tokenFile struct {
	Version int `json:"version" range:"1 1"`
	Tokens  []struct {
		Token   string `json:"token" jsonc:"filled"`
		Person  string `json:"person" id:"user"`
		Channel string `json:"channel" id:"channel"`
		Private bool   `json:"private"`
		Line    int    `jsonc:"line"`
	} `json:"tokens"`
}

// readTokens returns the file's tokens, and the shared one with the command's own audience.
func readTokens(path, shared string, audience archive.Audience) (map[string]archive.Audience, error) {
	tokens := map[string]archive.Audience{}
	if shared != "" {
		tokens[shared] = audience
	}
	if path == "" {
		return tokens, nil
	}
	if shared == "" && audience != (archive.Audience{}) {
		return nil, fmt.Errorf("--private, --as-person and --as-channel apply to MCP_AUTH_TOKEN only; give each token its audience in %s", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file tokenFile
	if err := jsonc.Decode(path, data, &file); err != nil {
		return nil, err
	}
	if len(file.Tokens) == 0 {
		return nil, fmt.Errorf("%s holds no token", path)
	}
	for _, t := range file.Tokens {
		if len(t.Token) < minTokenLength {
			return nil, fmt.Errorf("%s:%d: a token needs at least %d characters; make one with \"openssl rand -hex 32\"", path, t.Line, minTokenLength)
		}
		if _, exists := tokens[t.Token]; exists {
			return nil, fmt.Errorf("%s:%d: this token is given twice, so its audience is unclear", path, t.Line)
		}
		tokens[t.Token] = archive.Audience{Person: t.Person, Channel: t.Channel, Private: t.Private}
	}
	return tokens, nil
}
