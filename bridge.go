package postern

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

// A Bridge is the pipeline between Slack and one agent. Its methods are safe for
// concurrent use, and several Bridges, in any processes, may share a home.
type Bridge struct {
	adminHandle

	home     home.Dir
	agent    Agent
	options  options
	settings Settings
	log      *slog.Logger
	firewall *gate.Firewall
	profile  atomic.Pointer[Profile]

	slack          *slackio.Client
	slackErr       error // why every call of slack fails, or nil
	db             *sqlstore.DB
	journal        *txn.Recorder
	guard          *continuity.Guard
	rules          *config.Loader
	journaledRules atomic.Pointer[config.Rules] // the latest
	lossesAtRules  atomic.Int64                 // guard.CountAcceptedLosses when journaledRules was stored
	components

	tasks     background.Tasks
	lifecycle lifecycle
}

// adminHandle keeps the embedded field unexported.
type adminHandle = admin.Handle

// Open returns a Bridge for the home at homeDir, and creates the files that are
// missing there. An empty homeDir means POSTERN_HOME, or else "postern" in the
// user's configuration directory. Open does not call Slack.
//
// A Bridge with a nil agent runs no turns and needs no tokens until it calls
// Slack; it serves to post and to inspect the home.
//
// Open fails if a file of the home is invalid or of a later version, or if
// agent is not nil and a token is missing or malformed.
func Open(ctx context.Context, homeDir string, agent Agent, opts ...Option) (_ *Bridge, err error) {
	b := &Bridge{agent: agent, options: options{env: map[string]string{}}}
	for _, opt := range opts {
		opt(&b.options)
	}
	if b.home, err = home.Find(homeDir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = b.Close() // the first error is the one to report
		}
	}()
	b.initFirewall()
	if err = b.initSlack(); err != nil {
		return nil, err
	}
	parameters, err := b.loadConfig()
	if err != nil {
		return nil, err
	}
	if parameters.macKey, err = b.openState(ctx); err != nil {
		return nil, err
	}
	b.wireComponents(parameters)
	b.setProfile(b.options.profile)
	return b, nil
}

// Close releases the home. Call it after [Bridge.Run] has returned. It returns
// an error if the journal or the database did not close cleanly.
func (b *Bridge) Close() (err error) {
	if b.slack != nil && b.options.slack == nil {
		b.slack.Close()
	}
	if b.journal != nil {
		err = b.journal.Close()
	}
	if b.db != nil && b.options.store == nil {
		err = errors.Join(err, b.db.Close())
	}
	return err
}

// Home returns the absolute path of the home.
func (b *Bridge) Home() string { return b.home.Path() }

// Getenv returns a variable from [WithEnv], the environment or the home's .env, in that order, or "".
func (b *Bridge) Getenv(name string) string { return cmp.Or(b.options.env[name], b.home.Getenv(name)) }

// Settings returns the settings as they were given, without defaults applied.
func (b *Bridge) Settings() Settings { return b.settings }

// Logger returns the bridge's logger, which redacts secrets.
func (b *Bridge) Logger() *slog.Logger { return b.log }

// Firewall returns the firewall that redacts all output. Secrets may be added to it at any time.
func (b *Bridge) Firewall() *gate.Firewall { return b.firewall }

// Access returns the access rules in force. The caller must not modify them.
func (b *Bridge) Access() *gate.Access { return b.rules.Current().Access }

// Environ returns the environment for an agent's process: this process's,
// without Postern's variables and secrets. The API keys that remain are declared as secrets.
func (b *Bridge) Environ() []string { return b.firewall.Environ(os.Environ()) }

// UserName returns a user's display name, which that user chose. It returns the
// id if Slack gives no name within two seconds, or if the bridge has no tokens.
func (b *Bridge) UserName(ctx context.Context, user string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return b.slack.UserName(ctx, user)
}
