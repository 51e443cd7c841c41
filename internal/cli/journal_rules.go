package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/journal"
)

func newJournalRulesCommand(env *globalFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "rules [FILE]", Short: "Print the access.json that was in force at an entry, from the journal alone", Args: cobra.MaximumNArgs(1),
		Example: "  postern journal rules --at 4711 > then.json"}
	seq := cmd.Flags().Uint64("at", 0, "the entry's sequence `number` (default: the last)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := findJournalPath(env, args)
		if err != nil {
			return err
		}
		rules, err := readRulesAt(cmd.Context(), path, *seq)
		if err == nil {
			err = rules.Indent(jsontext.WithIndent("  "))
		}
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), string(rules))
		}
		return err
	}
	return cmd
}

// readRulesAt returns the latest rules up to line seq, or up to the end if seq is
// zero. For a decision they are those with its policy digest, since processes may differ.
func readRulesAt(ctx context.Context, path string, seq uint64) (jsontext.Value, error) {
	var decision audit.Data
	query := journal.Query{Kinds: []string{audit.Config}, Backward: true}
	if seq > 0 {
		query.Before = seq + 1
		record, err := readLine(ctx, path, seq)
		if err != nil {
			return nil, err
		}
		_ = record.Decode(&decision) // other data names no policy
	}
	text := ""
	for record, err := range journal.Read(ctx, path, query) {
		var d audit.Data
		if err = errors.Join(err, record.Decode(&d)); err != nil {
			return nil, err
		}
		if d.Policy == "" && d.Rules == "" || decision.Policy != "" && d.Policy != decision.Policy {
			continue
		}
		if text = d.Rules + text; d.Count == 0 {
			break
		}
	}
	if text == "" {
		return nil, errors.New("the journal does not hold those rules: an earlier release wrote only their digest, or their segment was moved away")
	}
	return jsontext.Value(text), nil
}

// readLine returns the line with the number seq, which is positive.
func readLine(ctx context.Context, path string, seq uint64) (journal.Record, error) {
	for record, err := range journal.Read(ctx, path, journal.Query{After: seq - 1, Seals: true, Limit: 1}) {
		return record, err
	}
	return journal.Record{}, cliutil.Usage("the journal ends before line %d; if it was replaced, see: postern journal verify", seq)
}
