package archivecmd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/joho/godotenv"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/s3"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/format"
)

// ingestMemoryLimit is the soft memory limit that keeps the process below 256 MB.
const ingestMemoryLimit = 160 << 20

const progressInterval = 5 * time.Second

func limitMemory() {
	if getEnv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(ingestMemoryLimit)
	}
}

func checkKeepFlag(cmd *cobra.Command, keep int) error {
	if cmd.Flags().Changed("keep") && keep < 1 {
		return cliutil.Usage("invalid --keep %d: expected at least 1", keep)
	}
	return nil
}

func newIngest() *cobra.Command {
	var opts archive.IngestOptions
	var root, from, to string
	cmd := &cobra.Command{
		Use:   "ingest [EXPORT...]",
		Short: "Build a generation from exports, oldest first",
		Long: `Build a generation from directories, ZIP files and s3:// addresses, oldest first.
With none given, take the data-* directories and ZIP files in --root or --source-s3.
Exports that the current generation starts with are not parsed again.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if l := opts.Limits; min(l.ArchiveBytes, l.Entries, l.EntryBytes, l.JSONBytes) < 1 {
				return cliutil.Usage("a --zip-max limit must be at least 1")
			}
			if slices.ContainsFunc([]string{from, to}, func(uri string) bool { return uri != "" && !s3.IsURI(uri) }) {
				return cliutil.Usage("--source-s3 and --publish-s3 take s3://bucket/prefix")
			}
			if err := checkKeepFlag(cmd, opts.Keep); err != nil {
				return err
			}
			limitMemory()
			store := sync.OnceValues(newS3Client)
			sources, err := findSources(cmd, args, root, from, store)
			if err != nil {
				return err
			}
			opts.Progress = newProgressReporter(cmd.ErrOrStderr())
			result, err := archive.Ingest(cmd.Context(), getArchiveDir(cmd), sources, opts)
			if err != nil {
				return err
			}
			if len(result.Dropped) > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "This generation lacks %s, which the one before has. To keep earlier exports, go back with \"use\" and ingest with --add.\n",
					format.EscapeControls(strings.Join(result.Dropped, ", ")))
			}
			if to != "" {
				client, err := store()
				if err == nil {
					err = client.Publish(cmd.Context(), getArchiveDir(cmd), &result.Manifest, to)
				}
				if err != nil {
					return fmt.Errorf("the generation is built but not published; run the same command again: %w", err)
				}
			}
			return cliutil.Report(cmd, result, func(w io.Writer) {
				printIngestResult(w, result)
				if to != "" {
					fmt.Fprintln(w, "published to", to)
				}
			})
		},
	}
	f, limits := cmd.Flags(), archive.DefaultLimits()
	f.StringVar(&opts.Workspace, "workspace", "", "the `name` in ids and citations (default the archive's, else Slack's team id)")
	f.BoolVar(&opts.Add, "add", false, "keep the current generation's exports, which need not exist any more")
	f.BoolVar(&opts.IncludeUnlisted, "include-unlisted", false, "ingest the directories that no conversation list names, as private conversations")
	f.IntVar(&opts.Keep, "keep", 0, "retain only the newest `N` generations (default all)")
	f.StringVar(&root, "root", ".", "the `directory` that holds the exports")
	f.StringVar(&from, "source-s3", "", "the s3:// `prefix` that holds the exports, or one ZIP object")
	f.StringVar(&to, "publish-s3", "", "copy the generation to this s3:// `prefix`")
	f.Int64Var(&opts.Limits.ArchiveBytes, "zip-max-archive-bytes", limits.ArchiveBytes, "the largest ZIP file")
	f.Int64Var(&opts.Limits.Entries, "zip-max-entries", limits.Entries, "the most entries in a ZIP file")
	f.Int64Var(&opts.Limits.EntryBytes, "zip-max-entry-bytes", limits.EntryBytes, "the largest JSON file")
	f.Int64Var(&opts.Limits.JSONBytes, "zip-max-json-bytes", limits.JSONBytes, "the most JSON in a ZIP file")
	return cmd
}

// newS3Client reads S3's variables from the environment, and then from ./.env.
func newS3Client() (*s3.Client, error) {
	data, err := os.ReadFile(".env")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	saved, err := godotenv.Unmarshal(strings.TrimPrefix(string(data), "\ufeff"))
	if err != nil {
		return nil, errors.New(".env is not NAME=value lines") // the parser's message quotes them
	}
	return s3.New(s3.FromEnv(func(name string) string {
		if value, set := os.LookupEnv(name); set {
			return value
		}
		return saved[name]
	}))
}

func findSources(cmd *cobra.Command, args []string, root, prefix string, store func() (*s3.Client, error)) ([]archive.Source, error) {
	if len(args) == 0 && prefix == "" {
		return archive.Discover(root)
	} else if len(args) == 0 {
		client, err := store()
		if err != nil {
			return nil, err
		}
		return client.Discover(cmd.Context(), prefix)
	}
	var sources []archive.Source
	for _, arg := range args {
		if !s3.IsURI(arg) && prefix != "" && !filepath.IsAbs(arg) && !strings.HasPrefix(arg, ".") {
			arg = strings.TrimRight(prefix, "/") + "/" + arg
		}
		if !s3.IsURI(arg) {
			if !filepath.IsAbs(arg) {
				arg = filepath.Join(root, arg)
			}
			sources = append(sources, archive.Local(arg))
			continue
		}
		client, err := store()
		if err != nil {
			return nil, err
		}
		source, err := client.Source(arg)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// newProgressReporter draws a bar on a terminal, and elsewhere writes a line now and then.
func newProgressReporter(w io.Writer) func(archive.Progress) {
	var bar *progressbar.ProgressBar
	terminal, last := isTerminal(w), time.Now()
	return func(p archive.Progress) {
		if terminal && p.Done == 1 {
			bar = progressbar.NewOptions(p.Total, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(format.EscapeControls(p.Export)),
				progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		if terminal {
			_ = bar.Set(p.Done) // a rendering error must not fail the ingest
		}
		if p.Done == p.Total || !terminal && time.Since(last) > progressInterval {
			last = time.Now()
			fmt.Fprintf(w, "%s: %d of %d day files\n", format.EscapeControls(p.Export), p.Done, p.Total)
		}
	}
}
