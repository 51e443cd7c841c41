package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/background"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/journal"
)

// reportInterval is how often a running host updates its record.
const reportInterval = 5 * time.Second

// HostName identifies the home at homeDir on this machine.
func HostName(homeDir string) string {
	machine, _ := os.Hostname() // without it the path still identifies the home
	return machine + ":" + homeDir
}

// ListHosts returns, by name, the homes that have run on a shared database. It writes nothing.
func ListHosts(ctx context.Context, db *sqlstore.DB, homeDir string) ([]state.Host, error) {
	localName := HostName(homeDir)
	return state.View(ctx, db, func(tx *sqlstore.Tx) []state.Host {
		hosts := []state.Host{}
		for _, record := range state.Hosts.List(tx, "") {
			host := record.Value.Host
			host.IsLocal, host.Running = host.Name == localName, slices.ContainsFunc(record.Value.Owners, tx.IsAlive)
			hosts = append(hosts, host)
		}
		return hosts
	})
}

// IsInJournal reports whether the journal at path holds the exact line that checkpoint signs.
func IsInJournal(ctx context.Context, checkpoint state.Checkpoint, path string) (bool, error) {
	for record, err := range journal.Read(ctx, path, journal.Query{After: checkpoint.Line - 1, Seals: true, Limit: 1}) {
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		sum := sha256.Sum256(record.Line)
		return strings.Contains(checkpoint.Note, fmt.Sprintf("\n%d\n%s\n", checkpoint.Line, base64.StdEncoding.EncodeToString(sum[:]))), err
	}
	return false, nil
}

// A HostReporter stores this home's rules digest and journal checkpoint where other hosts can check them.
type HostReporter struct {
	Txn   *txn.Manager
	Home  home.Dir
	Rules config.Source
	Log   *slog.Logger
}

// Run reports every reportInterval until ctx ends.
func (h *HostReporter) Run(ctx context.Context) {
	for ctx.Err() == nil {
		h.Report(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(reportInterval):
		}
	}
}

// Report updates this host's record, and logs a failure.
func (h *HostReporter) Report(ctx context.Context) {
	background.LogIfError(ctx, h.Log, "cannot store this host's checkpoint", h.updateRecord(ctx))
}

// updateRecord keeps a checkpoint whose line is missing from the journal, so
// that a restart on a truncated journal erases no evidence.
func (h *HostReporter) updateRecord(ctx context.Context) error {
	name, accessDigest, owner := HostName(h.Home.Path()), h.Rules.Current().SemanticDigest(), h.Txn.OwnerID()
	stored, _, err := state.Load(ctx, h.Txn.DB, state.Hosts, name)
	if err != nil {
		return err
	}
	previous := stored.Host.Checkpoint
	current, err := h.createCheckpoint()
	isIntact := previous.Note == "" || previous.Note == current.Note
	if err == nil && !isIntact {
		isIntact, err = IsInJournal(ctx, previous, h.Home.Path(home.Journal))
	}
	if err != nil {
		return err
	}
	return h.Txn.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		record, _ := state.Hosts.Get(tx, name)
		before := state.Encode(record)
		record.Host.Name, record.Host.AccessDigest = name, accessDigest
		record.Owners = slices.DeleteFunc(tx.Owners(), func(id string) bool { return id != owner && !slices.Contains(record.Owners, id) })
		// Another process of this home may have replaced the checkpoint meanwhile.
		if record.Host.Checkpoint.Note == previous.Note && previous.Note != current.Note {
			if !isIntact {
				record.Host.Lost = append(record.Host.Lost, previous)
			}
			current.Time = tx.Now().UTC()
			record.Host.Checkpoint = current
		}
		if !bytes.Equal(state.Encode(record), before) {
			state.Hosts.Set(tx, name, record, 0)
		}
		return nil
	})
}

func (h *HostReporter) createCheckpoint() (state.Checkpoint, error) {
	note, err := h.Txn.Journal.Checkpoint()
	if err != nil {
		return state.Checkpoint{}, err
	}
	key, keyErr := journal.ReadPublicKey(h.Home.Path(home.PublicKey))
	line, err := strconv.ParseUint(strings.Split(string(note), "\n")[1], 10, 64)
	return state.Checkpoint{Line: line, Key: journal.FormatPublicKey(key), Note: string(note)}, errors.Join(keyErr, err)
}
