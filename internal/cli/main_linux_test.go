package cli_test

import (
	"testing"

	"github.com/postern/postern/internal/testutil/installtest"
)

func runTests(m *testing.M) { installtest.Main(m) }
