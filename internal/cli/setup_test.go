//go:build linux

package cli_test

import (
	"testing"

	"github.com/postern/postern/internal/testutil/installtest"
)

func TestSetupScripts(t *testing.T) {
	t.Parallel()
	installtest.Run(t, "testdata/setup")
}
