package postern

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/apphome"
	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cluster"
	"github.com/postern/postern/internal/commands"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/continuity"
	"github.com/postern/postern/internal/delivery"
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/internal/history"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/intake"
	"github.com/postern/postern/internal/questions"
	"github.com/postern/postern/internal/ratelimit"
	"github.com/postern/postern/internal/replies"
	"github.com/postern/postern/internal/routing"
	"github.com/postern/postern/internal/schedule"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/internal/usage"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/store/sqlite"
)

// lockDir is the directory of the home that holds one lock file for each running process.
const lockDir = "run"

// components are the parts of the pipeline. None holds the Bridge.
type components struct {
	txn       *txn.Manager
	lease     *cluster.ProcessLease
	node      *cluster.Node
	reporter  *cluster.HostReporter
	delivery  *delivery.Service
	approvals *approvals.Service
	questions *questions.Service
	commands  *commands.Service
	history   *history.Reader
	schedules *schedule.Service
	usage     *usage.Service
	intake    *intake.Service
	routes    *routing.Service
	executor  *executor.Executor
	replies   *replies.Service
	inbox     *outbox.Worker
}

// componentParameters are the values that Open derives for wireComponents.
type componentParameters struct {
	postChannels []string
	budgets      []usage.Budget
	files        gate.Files
	macKey       []byte
}

func (b *Bridge) initFirewall() {
	b.firewall = gate.NewFirewall(b.options.secrets...)
	for _, name := range []string{"SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "POSTERN_DATABASE_URL", "POSTERN_JOURNAL_PASSPHRASE"} {
		b.firewall.Add(gate.Secret{Name: name, Value: b.Getenv(name)})
	}
	b.log = slog.New(b.firewall.Handler(cmp.Or(b.options.logger, slog.Default()).Handler()))
}

// initSlack always sets a client. Without valid tokens, each of its calls fails with slackErr.
func (b *Bridge) initSlack() (err error) {
	if b.options.slack != nil {
		b.slack = slackio.Wrap(b.options.slack, b.log)
		return nil
	}
	b.slack, err = slackio.New(slackio.Config{BotToken: b.Getenv("SLACK_BOT_TOKEN"), AppToken: b.Getenv("SLACK_APP_TOKEN"),
		APIURL: b.Getenv("SLACK_API_URL"), SendOnly: b.agent == nil, Logger: b.log})
	if err == nil {
		return nil
	}
	b.slackErr = fmt.Errorf("%w (tokens come from the environment or %s)", err, b.home.Path(home.Env))
	if b.agent != nil {
		return b.slackErr
	}
	b.slack = slackio.Wrap(slack.New("", slack.OptionHTTPClient(failingHTTPClient{b.slackErr})), b.log)
	return nil
}

type failingHTTPClient struct{ err error }

func (c failingHTTPClient) Do(*http.Request) (*http.Response, error) { return nil, c.err }

// loadConfig reads settings.json, access.json and the variables that add to them.
func (b *Bridge) loadConfig() (p componentParameters, err error) {
	if err := validateHandlers(b.options.handlers); err != nil {
		return p, err
	} else if b.agent == nil && len(b.options.handlers) > 0 {
		return p, errors.New("WithHandlers needs an agent, since a bridge without one serves no turns")
	}
	if b.options.settings != nil {
		b.settings = *b.options.settings
	} else if _, err := config.ReadSettings(b.home.Path(home.Settings), &b.settings); err != nil {
		return p, err
	}
	for _, override := range b.options.overrides {
		override(&b.settings)
	}
	if p.budgets, err = b.settings.normalizeBudgets(); err != nil {
		return p, fmt.Errorf("%s: %w", home.Settings, err)
	}
	if p.postChannels, err = gate.ParseChannels(b.Getenv("SLACK_ALLOWED_CHANNEL_IDS")); err != nil {
		return p, fmt.Errorf("SLACK_ALLOWED_CHANNEL_IDS: %w", err)
	}
	roots := slices.Concat(b.settings.SendableRoots, filepath.SplitList(b.Getenv("SLACK_SENDABLE_ROOTS")), []string{b.home.Path(home.Inbox)})
	if i := slices.IndexFunc(roots, func(root string) bool { return !filepath.IsAbs(root) }); i >= 0 {
		return p, fmt.Errorf("the sendable root %q is not an absolute path; write it in full", roots[i])
	}
	p.files = gate.Files{Roots: roots, Deny: []string{b.home.Path()}, MaxBytes: MaxFileBytes}

	path := b.home.Path(home.Access)
	var rules *config.Rules
	switch {
	case b.options.loadRules != nil:
		rules, err = b.options.loadRules()
	case strings.EqualFold(b.Getenv("SLACK_ACCESS_MODE"), "static"):
		rules, err = config.ReadRules(path)
	default:
		b.rules, err = config.NewLoader(path, b.recordReload)
		return p, err
	}
	b.rules = config.NewStaticLoader(path, rules)
	return p, err
}

func (b *Bridge) recordReload(rules *config.Rules, err error) {
	if err != nil {
		b.log.Error("the last good rules stay in force", "error", err)
		b.journal.AppendAsync(txn.NewEntry(audit.Config, state.Address{}, audit.Data{Name: home.Access, Outcome: "refused", Reason: err.Error()}))
		return
	}
	b.log.Info("access rules reloaded", "file", b.rules.Path())
	b.journal.AppendAsync(b.newRulesEntries(rules, "reloaded")...)
}

// openState opens the journal and the database, and returns the key that authenticates nonces and stored messages.
func (b *Bridge) openState(ctx context.Context) (macKey []byte, err error) {
	if b.options.store == nil && b.Getenv("POSTERN_DATABASE_URL") != "" {
		return nil, errors.New("POSTERN_DATABASE_URL is set, but no store was given; open the database and pass it with WithStore, or unset the variable")
	}
	if err = b.home.Make(); err != nil {
		return nil, err
	}
	db := b.options.store
	if db == nil {
		if db, err = sqlite.Open(ctx, b.home.Path(home.Database)); err != nil {
			return nil, err
		}
	}
	b.db = (*sqlstore.DB)(db)
	err = b.db.Update(ctx, func(tx *sqlstore.Tx) error {
		key, ok := state.Secrets.Get(tx, state.MACKeyName)
		if !ok {
			key = rand.Text()
			state.Secrets.Set(tx, state.MACKeyName, key, 0)
		}
		macKey = []byte(key)
		return tx.CheckNotMoved()
	})
	if err != nil {
		return nil, err
	}
	if b.guard, err = continuity.NewGuard(b.db, b.home, b.options.store != nil); err != nil {
		return nil, err
	}
	b.journal, err = txn.NewRecorder(b.guard.OpenJournal, b.firewall)
	return macKey, err
}

// wireComponents builds the pipeline. A component depends only on those built
// before it, except through the callbacks that are set here.
func (b *Bridge) wireComponents(p componentParameters) {
	c, settings, gap := &b.components, b.settings, intake.NewGap()
	b.lifecycle.current.Store(newRunState())
	b.lifecycle.standbyChanged = make(chan struct{}, 1)
	c.inbox = &outbox.Worker{Store: b.db.Queue(state.InboxQueue), Limit: cmp.Or(settings.MaxConcurrentSessions, DefaultMaxConcurrentSessions), Logger: b.log}
	wakeWorkers := func() { c.inbox.Wake(); c.delivery.Dispatcher.Wake() }

	c.lease = cluster.NewProcessLease(b.db, b.home.Path(lockDir))
	c.txn = txn.NewManager(b.db, b.journal, c.lease.OwnerID, b.log)
	c.node = cluster.NewNode(cluster.Config{Txn: c.txn, Lease: c.lease, Socket: b.slack, CatchUp: gap, Tasks: &b.tasks, WakeWorkers: wakeWorkers, Log: b.log})
	c.reporter = &cluster.HostReporter{Txn: c.txn, Home: b.home, Rules: b.rules, Log: b.log}
	scheduler := ratelimit.Of(b.slack)
	scheduler.SetStore(delivery.BudgetStore{DB: b.db, HasPeers: c.node.HasPeers})
	c.delivery = delivery.New(delivery.Config{Txn: c.txn, Slack: b.slack, Scheduler: scheduler, Rules: b.rules, Firewall: b.firewall, Tasks: &b.tasks, Log: b.log,
		MACKey: p.macKey, PostChannels: p.postChannels, RepliesPerHour: settings.RepliesPerHour, ReconcileDelay: durationOrDefault(settings.SettleMs, DefaultSettle),
		OnDeadLetter: func(ctx context.Context, key, reason string) { c.approvals.CancelUndelivered(ctx, key, reason) }})
	c.approvals = approvals.New(approvals.Config{Home: b.home, Txn: c.txn, Delivery: c.delivery, Slack: b.slack, Rules: b.rules, Firewall: b.firewall, Tasks: &b.tasks, Log: b.log,
		IsOffline: b.slackErr != nil, TrustDuration: durationOrDefault(settings.TrustMs, DefaultTrust), AcquireRun: b.acquireRun, DecideUnmatched: b.options.decide, BeforeDecision: b.journalRules, WakeInbox: c.inbox.Wake})
	c.questions = questions.New(questions.Config{Txn: c.txn, Delivery: c.delivery, Slack: b.slack, Rules: b.rules, Firewall: b.firewall, Tasks: &b.tasks, Log: b.log})
	c.commands = commands.New(commands.Config{Txn: c.txn, Delivery: c.delivery, Approvals: c.approvals, Slack: b.slack, Rules: b.rules, Tasks: &b.tasks, Log: b.log,
		NonceKey: p.macKey, WakeInbox: c.inbox.Wake})
	c.schedules = &schedule.Service{Txn: c.txn, Delivery: c.delivery, Approvals: c.approvals, Slack: b.slack, Rules: b.rules,
		GetTime: (*sqlstore.Tx).Now, CheckAgent: b.checkAgent, WakeInbox: c.inbox.Wake}
	c.commands.AddBuiltin("schedules", "[pause|resume|remove NAME]: list or change scheduled jobs", c.schedules.HandleCommand)
	c.usage = &usage.Service{Txn: c.txn, Delivery: c.delivery, Approvals: c.approvals, Rules: b.rules, Tasks: &b.tasks, Log: b.log,
		Budgets: p.budgets, GetProfileName: func() string { return b.profile.Load().Name }, GetTime: (*sqlstore.Tx).Now}
	c.commands.AddBuiltin("usage", "[user|channel|agent|schedule]: show tokens, cost and budgets", func(u *txn.UnitOfWork, call state.CommandCall) string {
		return c.usage.HandleCommand(u, call, c.routes.GetAgent(u.Tx, call.Session, call.Address))
	})
	c.history = &history.Reader{DB: b.db, Slack: b.slack, Rules: b.rules, Firewall: b.firewall}
	var homeTab *apphome.Service
	if b.options.slack == nil {
		homeTab = &apphome.Service{Txn: c.txn, Approvals: c.approvals, Schedules: c.schedules, Usage: c.usage, Slack: b.slack, Rules: b.rules, Tasks: &b.tasks, Log: b.log, GetRestore: b.guard.GetRestore}
	}
	c.intake = intake.New(intake.Config{Home: homeTab, Txn: c.txn, Delivery: c.delivery, Approvals: c.approvals, Questions: c.questions, Commands: c.commands, History: c.history,
		GetRestore: b.guard.GetRestore, Inbox: c.inbox, Peers: c.node, Gap: gap, Handlers: collectForms(b.options.handlers), Slack: b.slack, Rules: b.rules, Log: b.log})
	c.routes = &routing.Service{Txn: c.txn, Delivery: c.delivery, Rules: b.rules}
	c.executor = executor.New(executor.Config{Routes: c.routes, Txn: c.txn, Delivery: c.delivery, Approvals: c.approvals, Schedules: c.schedules, Usage: c.usage, Ordering: c.intake, Slots: c.inbox, Slack: b.slack, Rules: b.rules, Log: b.log,
		Limits: executor.Limits{
			TurnTimeout: durationOrDefault(settings.TurnTimeoutMs, DefaultTurnTimeout), LongTurn: durationOrDefault(settings.LongTurnMs, DefaultLongTurn),
			TurnsPerHour: settings.TurnsPerHour, BotRounds: cmp.Or(settings.BotRounds, DefaultBotRounds), BotCooldown: durationOrDefault(settings.BotCooldownMs, 0)},
		Serve: b.serveTurn, GetRestore: b.guard.GetRestore, WakeInbox: c.inbox.Wake,
		AsksFirst:      b.doesAskFirst,
		ListeningSince: func() time.Time { return b.lifecycle.current.Load().startedAt }})
	c.inbox.Handle = c.executor.HandleClaim
	c.replies = &replies.Service{Txn: c.txn, Delivery: c.delivery, Approvals: c.approvals, History: c.history, Slack: b.slack, Rules: b.rules, Firewall: b.firewall, Files: p.files}
	b.adminHandle = admin.NewHandle(&admin.Service{Routes: c.routes, Txn: c.txn, Rules: b.rules, Approvals: c.approvals, Questions: c.questions, Slack: b.slack, HomeDir: b.Home(),
		Executor: b.executor, Guard: b.guard, Reconcile: b.reconcileState, WakeWorkers: wakeWorkers, SetStandby: b.lifecycle.setStandby, AbandonLease: c.lease.Abandon,
		GetAgent: func() (any, string) { return b.agent, b.profile.Load().Name }})
}
