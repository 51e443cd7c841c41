package slacksync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/postern/postern/archive/internal/export"
)

// state identifies the run whose responses are saved in Job.StateDir.
type state struct {
	// Generation is the base. Every message in it predates every saved response, so its absence from a
	// response implies its deletion.
	Generation string    `json:"generation"`
	TeamID     string    `json:"teamId"`
	StartedAt  time.Time `json:"startedAt"`
}

// loadState returns the state of an interrupted run with the same base and team, or starts a new one.
func (j *Job) loadState(generation, teamID string) (s state, isResumed bool, err error) {
	path := filepath.Join(j.StateDir, "state.json")
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &s) == nil && s.Generation == generation && s.TeamID == teamID {
		return s, true, nil
	}
	s = state{generation, teamID, time.Now().UTC()}
	data, err := json.Marshal(s)
	if err := errors.Join(err, os.RemoveAll(j.StateDir), os.Mkdir(j.StateDir, 0o700)); err != nil {
		return s, false, err
	}
	return s, false, os.WriteFile(path, data, 0o600)
}

// callOnce returns the saved response to a request, or sends the request and saves the response.
// A file that a crash truncated does not parse, and is fetched again.
func (j *Job) callOnce(ctx context.Context, method string, args url.Values) (*response, error) {
	path := filepath.Join(j.StateDir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(method+"?"+args.Encode()))))
	if body, err := os.ReadFile(path); err == nil {
		if r, err := parseResponse(body); err == nil {
			return r, ctx.Err()
		}
	}
	r, err := j.Client.callMethod(ctx, method, args)
	if err != nil {
		return nil, err
	}
	export.MaskTokens(r.body)
	return r, os.WriteFile(path, r.body, 0o600)
}
