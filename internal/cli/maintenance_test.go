//go:build linux

package cli_test

import (
	"testing"

	"github.com/postern/postern/internal/testutil/installtest"
	"github.com/postern/postern/internal/testutil/pgtest"
)

func TestMaintenanceScripts(t *testing.T) {
	t.Parallel()
	installtest.Run(t, "testdata/maintenance")
}

func TestWithPostgreSQL(t *testing.T) {
	t.Parallel()
	installtest.Run(t, "testdata/maintenance/postgres", "POSTERN_DATABASE_URL="+pgtest.New(t).URL())
}
