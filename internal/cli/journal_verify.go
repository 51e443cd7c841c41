package cli

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/journal"
	"github.com/postern/postern/journal/channellog"
)

const (
	formatJournal = "journal"
	formatExport  = "export"
	formatChannel = "claude-code-slack-channel"
)

// A journalVerdict is what verify reports.
type journalVerdict struct {
	OK           bool   `json:"ok"`
	File         string `json:"file"` // of the bad line, if there is one
	Line         uint64 `json:"line,omitzero"`
	Error        string `json:"error,omitzero"`
	Format       string `json:"format"`
	Key          string `json:"key,omitzero"`
	KeyFrom      string `json:"keyFrom,omitzero"`
	CurrentKey   string `json:"currentKey,omitzero"`
	KeyRotations int    `json:"handovers"`
	First        uint64 `json:"first,omitzero"`
	Last         uint64 `json:"last,omitzero"`
	Entries      uint64 `json:"entries"`
	Checkpoints  int    `json:"checkpoints"`

	// Gaps are the losses that an operator has accepted.
	Gaps []journalGap `json:"gaps,omitempty"`

	Host   *hostVerdict `json:"host,omitzero"`
	stored bool         // it holds a checkpoint from the database
}

type verification struct {
	keyFile     string
	checkpoints []string
	journalVerdict
}

func newJournalVerifyCommand(env *globalFlags) *cobra.Command {
	var v verification
	var every bool
	cmd := &cobra.Command{
		Use:   "verify [FILE...]",
		Short: "Check the chain and its signatures, and name the first bad line",
		Long: `Check the home's journal, or FILE: a journal, an export, or the audit.log of
claude-code-slack-channel. Exit 1 and name the first bad line if it fails.

The key to trust is --key, else the .pub file beside FILE, else the home's.
Whoever can replace the journal can replace a key beside it, so an auditor
passes a copy of their own, and a checkpoint.

With POSTERN_DATABASE_URL, the home's journal must hold its checkpoints in the
database. Several FILEs must between them hold those of every host.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			// An unset shell variable must not quietly trust another key.
			if cmd.Flags().Changed("key") && v.keyFile == "" {
				return cliutil.Usage("--key needs a file")
			}
			if len(args) > 1 || every {
				return v.verifyAll(cmd, env, args)
			}
			return v.verifyOne(cmd, env, args)
		},
	}
	cmd.Flags().StringVar(&v.keyFile, "key", "", "the `file` of the first public key")
	cmd.Flags().StringArrayVar(&v.checkpoints, "checkpoint", nil, "a checkpoint `file` that the journal must reach; may be repeated")
	cmd.Flags().BoolVar(&every, "all-hosts", false, "require every host's journal, even if only one is given")
	return cmd
}

// recordVerdict fills in the verdict. It returns only errors that are not attributable to a line.
func (v *verification) recordVerdict(cmd *cobra.Command, env *globalFlags, args []string) error {
	err := v.verifyJournals(cmd, env, args)
	if v.OK = err == nil; !v.OK {
		v.Error = err.Error()
	}
	if bad, ok := errors.AsType[*journal.VerifyError](err); ok {
		v.File, v.Line, v.Error = bad.File, bad.Line, bad.Err.Error()
		return nil
	}
	return err
}

func (v *verification) verifyOne(cmd *cobra.Command, env *globalFlags, args []string) error {
	err := v.recordVerdict(cmd, env, args)
	if v.OK && len(args) == 0 {
		var hosts []state.Host
		if hosts, err = loadStoredHosts(cmd.Context(), env); err != nil {
			err = fmt.Errorf("%w; to verify without the database, name the journal's file", err)
			v.OK, v.Error = false, err.Error()
		}
		if i := slices.IndexFunc(hosts, func(h state.Host) bool { return h.IsLocal }); i >= 0 {
			v.Host = new(verifyHost(cmd.Context(), hosts[i], []journalVerdict{v.journalVerdict}))
			v.OK, v.Error = v.Host.OK, v.Host.Error
		}
	}
	if len(args) == 0 && v.Line == 0 && (v.OK || err != nil) {
		if headErr := checkStoredHead(cmd.Context(), env); errors.Is(headErr, journal.ErrLost) || headErr != nil && v.OK {
			v.OK, v.Error, v.Host, err = false, headErr.Error(), nil, nil
		}
	}
	if err != nil && !cliutil.JSON(cmd) {
		return err
	}
	return exitUnlessOK(cliutil.Report(cmd, v.journalVerdict, v.printResult), v.OK)
}

// verifyAll verifies each journal, and then that every host's journal is among them.
func (v *verification) verifyAll(cmd *cobra.Command, env *globalFlags, args []string) error {
	if len(args) > 1 && len(v.checkpoints) > 0 {
		return cliutil.Usage("--checkpoint is of one journal; verify that one by itself")
	}
	hosts, err := loadStoredHosts(cmd.Context(), env)
	if err != nil {
		return err
	}
	all := struct {
		OK       bool             `json:"ok"`
		Journals []journalVerdict `json:"journals"`
		Hosts    []hostVerdict    `json:"hosts"`
	}{OK: true, Hosts: []hostVerdict{}}
	for i := range max(len(args), 1) {
		each := *v
		_ = each.recordVerdict(cmd, env, args[i:min(i+1, len(args))]) // it is in the verdict
		all.Journals, all.OK = append(all.Journals, each.journalVerdict), all.OK && each.OK
	}
	for _, host := range hosts {
		h := verifyHost(cmd.Context(), host, all.Journals)
		all.Hosts, all.OK = append(all.Hosts, h), all.OK && h.OK
	}
	return exitUnlessOK(cliutil.Report(cmd, all, func(w io.Writer) {
		for _, j := range all.Journals {
			j.stored = slices.ContainsFunc(all.Hosts, func(h hostVerdict) bool { return h.File == j.File })
			j.printResult(w)
		}
		for _, h := range all.Hosts {
			h.printResult(w)
		}
	}), all.OK)
}

func exitUnlessOK(err error, ok bool) error {
	if err != nil || ok {
		return err
	}
	return cliutil.Exit(1)
}

func (v *verification) verifyJournals(cmd *cobra.Command, env *globalFlags, args []string) (err error) {
	v.Format, v.Checkpoints = formatJournal, len(v.checkpoints)
	if v.File, err = findJournalPath(env, args); err != nil {
		return err
	}
	progress, finish := newProgressBar(cmd.ErrOrStderr())
	defer finish()
	if isChannelLog(v.File) {
		return v.verifyChannelLog(cmd.Context())
	}

	opts := journal.VerifyOptions{Progress: progress}
	if v.keyFile == "" {
		if v.keyFile, err = defaultKeyFile(env, v.File); err != nil {
			return err
		}
	}
	if opts.Key, err = v.readKey(); err != nil {
		return err
	}
	for _, path := range v.checkpoints {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var wrapped struct{ Checkpoint string } // as "checkpoint --json" prints it
		if json.Unmarshal(text, &wrapped) == nil {
			text = []byte(wrapped.Checkpoint)
		}
		opts.Checkpoints = append(opts.Checkpoints, text)
	}
	report, err := journal.Verify(cmd.Context(), v.File, opts)
	if report.Export {
		v.Format = formatExport
	}
	v.First, v.Last, v.Entries = report.First, report.Last, report.Entries
	v.KeyRotations, v.CurrentKey = report.KeyRotations, journal.FormatPublicKey(report.CurrentKey)
	if err == nil {
		v.Gaps, err = listGaps(cmd.Context(), v.File)
	}
	return err
}

func (v *verification) readKey() (ed25519.PublicKey, error) {
	key, err := journal.ReadPublicKey(v.keyFile)
	v.Key, v.KeyFrom = journal.FormatPublicKey(key), v.keyFile
	return key, err
}

func defaultKeyFile(env *globalFlags, path string) (string, error) {
	for _, sibling := range []string{journal.PublicKeyPath(path), filepath.Join(filepath.Dir(path), home.PublicKey)} {
		if fileExists(sibling) {
			return sibling, nil
		}
	}
	dir, err := env.findHome()
	if err == nil && !fileExists(dir.Path(home.PublicKey)) {
		err = fmt.Errorf("no key to trust beside %s or in the home; pass the journal's first public key with --key", path)
	}
	return dir.Path(home.PublicKey), err
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// isChannelLog is false for any file named like a Postern journal. Otherwise an unsigned log in that format could
// replace a journal and verify.
func isChannelLog(path string) bool {
	if strings.Contains(strings.ToLower(filepath.Base(path)), ".jsonl") {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, journal.MaxLine)) // verifying meets the same error
	return channellog.Is(start)
}

func (v *verification) verifyChannelLog(ctx context.Context) (err error) {
	v.Format = formatChannel
	if len(v.checkpoints) > 0 {
		return fmt.Errorf("%s is a log of %s, which no checkpoint covers", v.File, formatChannel)
	}
	var key ed25519.PublicKey
	if v.keyFile != "" {
		if key, err = v.readKey(); err != nil {
			return err
		}
	}
	f, err := os.Open(v.File)
	if err != nil {
		return err
	}
	defer f.Close()
	report, err := channellog.Verify(ctx, v.File, f, key)
	if errors.Is(err, channellog.ErrNeedsKey) {
		return fmt.Errorf("%s is signed; pass a file that holds its first public key with --key", v.File)
	}
	v.First, v.Last, v.Entries = min(1, report.Lines), report.Lines, report.Lines
	v.KeyRotations, v.CurrentKey = report.Rotations, journal.FormatPublicKey(report.CurrentKey)
	return err
}

func (v *journalVerdict) printResult(w io.Writer) {
	printLine := func(format string, args ...any) { fmt.Fprintln(w, escapeLine(fmt.Sprintf(format, args...))) }
	if v.Host != nil {
		if v.Host.printResult(w); !v.OK {
			return
		}
	}
	if v.OK {
		printLine("ok: %s: lines %d to %d, %d entries (%s)", v.File, v.First, v.Last, v.Entries, v.Format)
	} else if v.Line == 0 {
		printLine("FAILED: %s: %s", v.File, v.Error)
	} else {
		printLine("FAILED: %s: line %d: %s", v.File, v.Line, v.Error)
	}
	if v.Key != "" {
		printLine("trusted key %s, from %s", v.Key, v.KeyFrom)
	}
	if !v.OK {
		return
	}
	for _, gap := range v.Gaps {
		printLine("GAP: before line %d: %s", gap.Line, gap.Text)
	}
	if v.CurrentKey != v.Key {
		printLine("which handed over to %s", v.CurrentKey)
	}
	if v.First > 1 {
		printLine("lines 1 to %d are not here, and were not checked", v.First-1)
	}
	switch {
	case v.Key == "":
		printLine("nothing is signed: whoever could write the file could have rebuilt it")
	case v.Checkpoints > 0:
		printLine("holds the line that each of %d checkpoint(s) names", v.Checkpoints)
	case v.Format == formatJournal && v.Host == nil && !v.stored:
		printLine("no checkpoint was given, so a truncated tail would not show")
	}
}

// newProgressBar draws only on a terminal; elsewhere update is nil.
func newProgressBar(w io.Writer) (update func(done, total int64), finish func()) {
	if f, ok := w.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		return nil, func() {}
	}
	var bar *progressbar.ProgressBar
	update = func(done, total int64) {
		if bar == nil {
			bar = progressbar.NewOptions64(cmp.Or(total, 1), progressbar.OptionSetWriter(w), progressbar.OptionShowBytes(true),
				progressbar.OptionSetDescription("verifying"), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		_ = bar.Set64(done) // a bar that cannot be drawn changes no result
	}
	return update, func() {
		if bar != nil {
			_ = bar.Finish()
		}
	}
}
