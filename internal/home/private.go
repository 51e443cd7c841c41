package home

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// Sandbox is the directory of the agent's own home and the projects' caches.
	Sandbox = "sandbox"
	// Backups is the file that lists the home's backups, one path on each line.
	Backups = "backups.txt"
)

// RecordBackup adds path to the backups that [Dir.ListPrivatePaths] returns.
func (d Dir) RecordBackup(path string) error {
	file, err := os.OpenFile(d.Path(Backups), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(path + "\n")
	return errors.Join(err, file.Close())
}

// ListPrivatePaths returns what no agent may access: the home, its backups, and the files outside
// it that hold its keys and database credentials. Some may not exist.
func (d Dir) ListPrivatePaths() []string {
	backups, _ := os.ReadFile(d.Path(Backups)) // absent until the first backup
	paths := append(strings.Split(string(backups), "\n"), d.root, Expand(d.Getenv(JournalAgeIdentity)))
	if d.Getenv("POSTERN_DATABASE_URL") != "" {
		paths = append(paths, Expand("~/.pgpass"), Expand("~/.pg_service.conf"), Expand("~/.postgresql"), os.Getenv("PGPASSFILE"), os.Getenv("PGSERVICEFILE"), os.Getenv("PGSSLKEY"))
	}
	for _, name := range []string{Env, JournalKey} {
		if target, err := filepath.EvalSymlinks(d.Path(name)); err == nil && target != d.Path(name) {
			paths = append(paths, target)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) })
}
