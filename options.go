package postern

import (
	"log/slog"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"github.com/postern/postern/authz"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/store"
)

// An Option configures in code what would otherwise come from the home.
type Option func(*options)

type options struct {
	logger    *slog.Logger
	slack     *slack.Client
	store     *store.DB
	settings  *Settings
	loadRules func() (*config.Rules, error)
	secrets   []gate.Secret
	env       map[string]string
	profile   Profile
	verbs     []Verb
	overrides []func(*Settings)
	handlers  []Handler
	decide    authz.DeciderFunc
}

// WithLogger sets the logger. The default is [slog.Default]. Secrets are redacted before they reach it.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// WithSlack uses the program's own client, which must not retry calls. Run then
// opens no socket: pass events to [Bridge.Handle]. Declare the client's tokens
// with [WithSecrets]. The default is a client for SLACK_BOT_TOKEN and SLACK_APP_TOKEN.
func WithSlack(client *slack.Client) Option { return func(o *options) { o.slack = client } }

// WithStore keeps state in db, which the caller closes. The default is state.db in the home.
func WithStore(db *store.DB) Option { return func(o *options) { o.store = db } }

// WithSettings replaces settings.json.
func WithSettings(s Settings) Option { return func(o *options) { o.settings = &s } }

// WithTurnTimeout overrides [Settings.TurnTimeoutMs].
func WithTurnTimeout(d time.Duration) Option {
	return withDuration(d, func(s *Settings) *int64 { return &s.TurnTimeoutMs })
}

// WithShutdownGrace overrides [Settings.ShutdownGraceMs].
func WithShutdownGrace(d time.Duration) Option {
	return withDuration(d, func(s *Settings) *int64 { return &s.ShutdownGraceMs })
}

// WithTrustDuration overrides [Settings.TrustMs].
func WithTrustDuration(d time.Duration) Option {
	return withDuration(d, func(s *Settings) *int64 { return &s.TrustMs })
}

// withDuration sets a field to d, and to at least one millisecond, since zero would select the default.
func withDuration(d time.Duration, getField func(*Settings) *int64) Option {
	return func(o *options) {
		o.overrides = append(o.overrides, func(s *Settings) { *getField(s) = max(d.Milliseconds(), 1) })
	}
}

// WithAccess replaces access.json. A nil access admits nobody, and a nil policy
// requires approval for every action. Open fails for an invalid approver key.
func WithAccess(access *gate.Access, p *policy.Policy) Option {
	return func(o *options) { o.loadRules = func() (*config.Rules, error) { return config.NewRules(access, p) } }
}

// WithSecrets declares values to redact from messages, files, logs and the
// journal. The Slack tokens and the database URL in the environment are always declared.
func WithSecrets(secrets ...gate.Secret) Option {
	return func(o *options) { o.secrets = append(o.secrets, secrets...) }
}

// WithEnv sets variables, as "NAME=value". They take precedence over the environment and .env.
func WithEnv(vars ...string) Option {
	return func(o *options) {
		for _, v := range vars {
			name, value, _ := strings.Cut(v, "=")
			o.env[name] = value
		}
	}
}

// WithProfile declares the profile of an agent that is not a [Service].
func WithProfile(p Profile) Option { return func(o *options) { o.profile = p } }

// WithDecider lets decider, such as a client of a policy server, decide each action that no rule
// of access.json matches. Its error denies the action. Elevated commands are not passed to it.
func WithDecider(decider authz.Decider) Option { return func(o *options) { o.decide = decider.Decide } }
