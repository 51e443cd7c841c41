package service

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
)

func TestServiceKeepsItsStoredFormat(t *testing.T) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	testenv.AssertStoredFormat(t, dir.Path(Record),
		fmt.Sprintf(`{"version":1,"system":"linux","label":"l","home":%q,"program":"p","args":["a"],"dir":"d","path":"x","file":"f"}`, dir.Path()),
		&Service{Version: 1, System: "linux", Label: "l", Home: dir.Path(), Program: "p", Args: []string{"a"}, Dir: "d", Path: "x", File: "f"},
		func() (*Service, error) { return Find(dir) })
}
