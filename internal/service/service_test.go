package service

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
)

// newSpecialCharService returns a service whose paths hold what each format treats specially.
func newSpecialCharService(t *testing.T, system string) *Service {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	dir := filepath.Join(t.TempDir(), "100%z $x <&> é")
	require.NoError(t, os.Mkdir(dir, 0o700))
	s := &Service{System: system, Label: `R&D <50%z> bot\`, Home: dir + `/"home"`, Program: filepath.Join(dir, "postern"), Dir: dir, Path: "/a b:/c%z"}
	s.Args = []string{"acp", "--home", s.Home}
	require.NoError(t, os.WriteFile(s.Program, []byte("#!/bin/sh\n"), 0o700))
	return s
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	analyze := testenv.Program(t, "systemd-analyze")
	s := newSpecialCharService(t, "linux")
	p, err := s.buildPlan()
	require.NoError(t, err)
	assert.Equal(t, "postern-r-d-50-z-bot.service", filepath.Base(p.file))
	verify := func(text []byte) string {
		unit := filepath.Join(t.TempDir(), filepath.Base(p.file))
		require.NoError(t, os.WriteFile(unit, text, 0o644))
		out, err := exec.CommandContext(t.Context(), analyze, "verify", unit).CombinedOutput()
		if err != nil {
			return err.Error() + string(out)
		}
		return string(out)
	}
	assert.Empty(t, verify(p.text))
	assert.NotEmpty(t, verify(bytes.ReplaceAll(p.text, []byte("%%"), []byte("%"))), "the check notices a missing escape")
}

func TestPathsStayTextInLaunchdAndWindowsFiles(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		s := newSpecialCharService(t, system)
		p, err := s.buildPlan()
		require.NoError(t, err)
		decoder := xml.NewDecoder(transform.NewReader(bytes.NewReader(p.text), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
		decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
		var values []string
		for token, err := decoder.Token(); !errors.Is(err, io.EOF); token, err = decoder.Token() {
			require.NoError(t, err, system)
			if value, ok := token.(xml.CharData); ok {
				values = append(values, string(value))
			}
		}
		assert.Subset(t, values, []string{s.Program, s.Dir}, system)
	}
}

func TestInstallRejectsWhatAFileCannotHold(t *testing.T) {
	t.Setenv("PATH", "")
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	for expected, spoil := range map[string]func(*Service){
		"control character":  func(s *Service) { s.Label = "a\nExecStartPre=/bin/false" },
		"needs a letter":     func(s *Service) { s.Label = "日本" },
		"without quotes":     func(s *Service) { s.Program += `"` },
		"no service manager": func(s *Service) { s.System = "plan9" },
	} {
		s := newSpecialCharService(t, "linux")
		spoil(s)
		assert.ErrorContains(t, Install(t.Context(), dir, s), expected)
		assert.NoFileExists(t, dir.Path(Record))
	}
}
