package cli

import (
	"crypto/ed25519"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/journal"
)

func newJournalKeyCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "key", Short: "Show, create and rotate the journal's key"}
	add := func(use, short string, run func(*cobra.Command, *globalFlags) error) {
		cmd.AddCommand(&cobra.Command{Use: use, Short: short, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd, env) }})
	}
	add("show", "Print the first public key, which verifies everything, and the current one", showKeys)
	add("init", "Create the journal and its key if they are missing, and encrypt the key if that is set up", initKey)
	add("rotate", "Rotate to a new key, with a line that both keys sign", rotateKey)
	add("generate", "Print a new private key, for a secret manager; changes nothing", generateKey)
	return cmd
}

func showKeys(cmd *cobra.Command, env *globalFlags) error {
	path, err := findJournalPath(env, nil)
	if err != nil {
		return err
	}
	first, err := journal.ReadPublicKey(journal.PublicKeyPath(path))
	if err != nil {
		return err
	}
	var lastSeal struct {
		Key string `json:"key"`
	}
	for r, err := range journal.Read(cmd.Context(), path, journal.Query{Seals: true, Backward: true, Limit: 1}) {
		if err == nil {
			err = r.Decode(&lastSeal)
		}
		if err != nil {
			return err
		}
	}
	keys := map[string]string{"first": journal.FormatPublicKey(first), "current": lastSeal.Key}
	return cliutil.Report(cmd, keys, func(w io.Writer) {
		fmt.Fprintf(w, "first    %s\ncurrent  %s\n", keys["first"], escapeLine(keys["current"]))
	})
}

func initKey(cmd *cobra.Command, env *globalFlags) error {
	dir, err := env.findHome()
	if err != nil {
		return err
	}
	w, err := dir.OpenJournal()
	if err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	return showKeys(cmd, env)
}

func rotateKey(cmd *cobra.Command, env *globalFlags) error {
	return withJournalWriter(env, func(_ home.Dir, w *journal.Writer) error {
		if _, err := w.RotateKey(); err != nil {
			return err
		}
		return showKeys(cmd, env)
	})
}

func generateKey(cmd *cobra.Command, _ *globalFlags) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	text, err := journal.FormatPrivateKeys(private)
	if err != nil {
		return err
	}
	if cliutil.JSON(cmd) {
		return cliutil.Report(cmd, map[string]string{"private": string(text), "public": journal.FormatPublicKey(public)}, nil)
	}
	_, err = cmd.OutOrStdout().Write(text)
	return err
}
