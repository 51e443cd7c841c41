package ops

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
)

// A Scope is what a credential may do.
type Scope string

// The scopes. Admin includes the first two, and Local includes Admin.
const (
	Read    Scope = "read"
	Context Scope = "context"
	Admin   Scope = "admin"
	// Local is the command line's scope. Only it can create credentials, so that an operator cannot obtain a second
	// name or survive a revocation.
	Local Scope = "local"
)

// A Caller is an operator whose credential has been checked.
type Caller struct {
	Name  string `json:"name"`
	Scope Scope  `json:"scope"`
}

// Owner is the account that this process runs as.
func Owner() Caller {
	if who, err := user.Current(); err == nil && who.Username != "" {
		return Caller{who.Username, Local}
	}
	return Caller{"uid-" + strconv.Itoa(os.Getuid()), Local}
}

// May returns nil if the caller's scope includes that one.
func (c Caller) May(need Scope) error {
	switch {
	case c.Scope == need, c.Scope == Local, c.Scope == Admin && need != Local:
		return nil
	case need == Local:
		return Fail(http.StatusForbidden, "only the command line on the home's machine may do this")
	}
	return Fail(http.StatusForbidden, "this needs a credential with the scope %s, and yours has %s", need, c.Scope)
}

// The kinds of Credential.
const (
	kindToken   = "token"
	kindSession = "session"
	kindLink    = "link"
)

// How long a sign-in link and a browser's session last.
const (
	LinkLife    = 10 * time.Minute
	SessionLife = 12 * time.Hour
)

// A Credential authenticates an operator. The home stores only its token's digest.
type Credential struct {
	Caller
	Kind    string    `json:"kind"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Digest  string    `json:"digest,omitempty"`
}

// A Keyring is the credentials of a home, shared by all its processes.
type Keyring struct{ Dir home.Dir }

type keyringFile struct {
	Version     int          `json:"version"`
	Credentials []Credential `json:"credentials"`
}

// ErrUnknown is returned for a token that is invalid, used, expired or revoked.
var ErrUnknown = Fail(http.StatusUnauthorized, "that credential is unknown, used up, expired or revoked; get a new one with postern console, or postern credential create")

func (k Keyring) getPath() string { return k.Dir.Path(endpoint.Directory, endpoint.CredentialsFile) }

// readCredentials leaves out what has expired.
func (k Keyring) readCredentials() ([]Credential, error) {
	data, err := os.ReadFile(k.getPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file keyringFile
	if json.Unmarshal(data, &file) != nil || file.Version != 1 {
		return nil, fmt.Errorf("%s is damaged or from a newer release; remove it, and make the credentials again", k.getPath())
	}
	return slices.DeleteFunc(file.Credentials, func(c Credential) bool { return !c.Expires.IsZero() && time.Now().After(c.Expires) }), nil
}

func (k Keyring) editCredentials(ctx context.Context, change func([]Credential) ([]Credential, error)) error {
	unlock, err := lockHome(ctx, k.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	all, err := k.readCredentials()
	if err == nil {
		all, err = change(all)
	}
	if err != nil {
		return err
	}
	data, _ := json.MarshalIndent(keyringFile{1, all}, "", "  ") // it has only plain fields
	return endpoint.Write(k.getPath(), data)
}

// NewToken returns a token that nobody can guess.
func NewToken() string { return "postern_" + rand.Text() }

func hashToken(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

func newToken(who Caller, kind string, ttl time.Duration) (token string, c Credential) {
	token = NewToken()
	c = Credential{Caller: who, Kind: kind, Created: time.Now().UTC().Truncate(time.Second), Digest: hashToken(token)}
	if ttl > 0 {
		c.Expires = c.Created.Add(ttl)
	}
	return token, c
}

func (k Keyring) addCredential(ctx context.Context, name, kind string, ttl time.Duration) (string, error) {
	token, c := newToken(Caller{name, Admin}, kind, ttl)
	return token, k.editCredentials(ctx, func(all []Credential) ([]Credential, error) { return append(all, c), nil })
}

// Link returns the code of a one-time sign-in link.
func (k Keyring) Link(ctx context.Context, name string) (string, error) {
	return k.addCredential(ctx, name, kindLink, LinkLife)
}

// Session returns a browser's token for an operator who has proved who they are.
func (k Keyring) Session(ctx context.Context, name string) (string, error) {
	return k.addCredential(ctx, name, kindSession, SessionLife)
}

// ConsumeLink invalidates a sign-in link's code, and returns the caller that it was issued to.
func (k Keyring) ConsumeLink(ctx context.Context, code string) (Caller, error) {
	return k.removeCredential(ctx, kindLink, code)
}

// SignOut ends a browser's session.
func (k Keyring) SignOut(ctx context.Context, token string) error {
	_, err := k.removeCredential(ctx, kindSession, token)
	return err
}

func (k Keyring) removeCredential(ctx context.Context, kind, token string) (who Caller, err error) {
	err = k.editCredentials(ctx, func(all []Credential) ([]Credential, error) {
		i := findCredential(all, token)
		if i < 0 || all[i].Kind != kind {
			return nil, ErrUnknown
		}
		who = all[i].Caller
		return slices.Delete(all, i, i+1), nil
	})
	return who, err
}

// Check returns the holder of a token or a session, or [ErrUnknown].
func (k Keyring) Check(token string) (Caller, error) {
	all, err := k.readCredentials()
	if err != nil {
		return Caller{}, err
	}
	if i := findCredential(all, token); i >= 0 && all[i].Kind != kindLink {
		return all[i].Caller, nil
	}
	return Caller{}, ErrUnknown
}

func findCredential(all []Credential, token string) int {
	expected := hashToken(token)
	return slices.IndexFunc(all, func(c Credential) bool { return c.Digest == expected })
}

func (h *Service) listCredentials(context.Context, call, none) ([]Credential, error) {
	all, err := Keyring{h.Dir}.readCredentials()
	for i := range all {
		all[i].Digest = ""
	}
	return orEmpty(all), err
}

type newCredential struct {
	Name  string `json:"name"`
	Scope Scope  `json:"scope" oneof:"read context admin"`
}

// Issued is a new credential.
type Issued struct {
	Caller
	Token string `json:"token"`
}

func (h *Service) createCredential(ctx context.Context, c call, in newCredential) (Issued, error) {
	if err := CheckName(in.Name); err != nil {
		return Issued{}, err
	} else if in.Scope == "" {
		return Issued{}, Fail(http.StatusBadRequest, "give a scope: read, context or admin")
	}
	token, made := newToken(Caller(in), kindToken, 0)
	return Issued{made.Caller, token}, Keyring{h.Dir}.editCredentials(ctx, func(all []Credential) ([]Credential, error) {
		if slices.ContainsFunc(all, func(c Credential) bool { return c.Kind == kindToken && strings.EqualFold(c.Name, in.Name) }) {
			return nil, Fail(http.StatusConflict, "there is a credential named %s; revoke it first, or choose another name", in.Name)
		}
		return append(all, made), admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "credential "+in.Name, "made, with the scope "+string(in.Scope))
	})
}

func (h *Service) revokeCredential(ctx context.Context, c call, _ none) (okResponse, error) {
	name := c.args[0]
	return okResponse{true}, Keyring{h.Dir}.editCredentials(ctx, func(all []Credential) ([]Credential, error) {
		rest := slices.DeleteFunc(all, func(c Credential) bool { return strings.EqualFold(c.Name, name) })
		if len(rest) == len(all) {
			return nil, Fail(http.StatusNotFound, "no credential has that name; see: postern credential list")
		}
		if err := admin.Of(h.Bridge).RecordConfigChange(ctx, c.Name, "credential "+name, "revoked"); err != nil {
			h.Bridge.Logger().Error("revoking without a record in the journal", "operator", c.Name, "error", err)
		}
		return rest, nil
	})
}
