package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/store"
)

// A bridgeHandle is a bridge together with the database that was opened for it.
type bridgeHandle struct {
	*postern.Bridge
	db *store.DB // nil if the bridge has its own
}

// openBridge opens the chosen home. With a nil agent the bridge serves to operate it.
func openBridge(cmd *cobra.Command, env *globalFlags, agent postern.Agent, opts ...postern.Option) (*bridgeHandle, error) {
	dir, err := env.findHome()
	if err != nil {
		return nil, err
	}
	logger, err := newLogger(cmd, dir, agent != nil)
	if err != nil {
		return nil, err
	}
	b := new(bridgeHandle)
	if b.db, err = openSharedStore(cmd.Context(), dir); b.db != nil {
		err = retireLocalStore(cmd.Context(), dir, b.db)
	}
	if err == nil {
		opts = append([]postern.Option{postern.WithLogger(logger), postern.WithStore(b.db)}, opts...)
		b.Bridge, err = postern.Open(cmd.Context(), dir.Path(), agent, opts...)
	}
	denied, _ := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return b, nil
	case errors.Is(err, store.ErrMoved) && b.db == nil:
		err = fmt.Errorf("this home's state was moved to PostgreSQL, and POSTERN_DATABASE_URL is not set; put it in %s or, to begin again without that state, remove %s",
			dir.Path(home.Env), dir.Path(home.Database))
	case errors.Is(err, store.ErrMoved):
		err = fmt.Errorf("POSTERN_DATABASE_URL: %w", err)
	case denied != nil && strings.HasPrefix(denied.Path, dir.Path()) && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)):
		err = endpoint.Unwritable(err)
	}
	return nil, errors.Join(err, b.Close())
}

// requireHome returns an error if dir does not exist, so that a typo in --home neither creates a home nor reports on one.
func requireHome(dir home.Dir) error {
	if _, err := os.Stat(dir.Path()); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no home at %s; make one with: postern setup", dir.Path())
	}
	return nil
}

// withBridge runs fn on a bridge without an agent, in a home that exists, and closes that.
func withBridge(cmd *cobra.Command, env *globalFlags, fn func(*postern.Bridge) error) error {
	dir, err := env.findHome()
	if err == nil {
		err = requireHome(dir)
	}
	if err != nil {
		return err
	}
	b, err := openBridge(cmd, env, nil)
	if err != nil {
		return err
	}
	return errors.Join(fn(b.Bridge), b.Close())
}

// Close closes the bridge and its database.
func (b *bridgeHandle) Close() (err error) {
	if b.Bridge != nil {
		err = b.Bridge.Close()
	}
	if b.db != nil {
		err = errors.Join(err, b.db.Close())
	}
	return err
}

// newLogger follows POSTERN_LOG_FORMAT and POSTERN_LOG_LEVEL. A command that serves no agent reports for itself.
func newLogger(cmd *cobra.Command, dir home.Dir, serving bool) (*slog.Logger, error) {
	level := slog.LevelWarn
	if serving {
		level = slog.LevelInfo
	}
	if name := dir.Getenv("POSTERN_LOG_LEVEL"); name != "" && level.UnmarshalText([]byte(name)) != nil {
		return nil, errors.New("POSTERN_LOG_LEVEL must be debug, info, warn or error")
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(dir.Getenv("POSTERN_LOG_FORMAT")) {
	case "", "text":
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cliutil.EscapeControls(cmd.ErrOrStderr()), options)), nil
	}
	return nil, errors.New("POSTERN_LOG_FORMAT must be text or json")
}
