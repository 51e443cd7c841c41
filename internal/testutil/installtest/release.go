//go:build linux

package installtest

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern/postern/internal/cli"
	"github.com/postern/postern/internal/version"
	"github.com/postern/postern/journal"
)

// A release is a copy of the test program with this mark, its version and any fault at its end.
const mark = "\nrelease "

func runAsRelease() {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return
	}
	defer self.Close()
	_, _ = self.Seek(-40, io.SeekEnd) // a failure leaves no mark
	tail, _ := io.ReadAll(self)
	if _, label, marked := strings.Cut(string(tail), mark); marked {
		var fault string
		if version.Version, fault, _ = strings.Cut(label, " "); fault == "crashes" && os.Args[1] == "acp" {
			os.Exit(1)
		}
		os.Exit(cli.Main())
	}
}

// writeProgram writes in another process: a fork of this one would hold the file open, and busy.
func writeProgram(path, from, tail string) error {
	cmd := exec.Command("/bin/sh", "-c", `rm -f "$0" && cat $1 - >"$0" && chmod 755 "$0"`, path, from)
	cmd.Stdin = strings.NewReader(tail)
	return cmd.Run()
}

// installRelease installs a release as $WORK/bin/postern.
func installRelease(ts *testscript.TestScript, _ bool, args []string) {
	self, err := os.Executable()
	ts.Check(err)
	ts.Check(writeProgram(ts.MkAbs("bin/postern"), self, mark+args[0]))
}

func deriveKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func publicKey() string { return journal.FormatPublicKey(deriveKey(1).Public().(ed25519.PublicKey)) }

// serveReleases cuts off a download when its file has a twin that ends in .cut.
func serveReleases(env *testscript.Env) error {
	root := filepath.Join(env.WorkDir, "releases")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := os.Stat(filepath.Join(root, r.URL.Path+".cut")); err == nil {
			w.Header().Set("Content-Length", "1000")
			fmt.Fprint(w, "the beginning")
			return
		}
		http.FileServer(http.Dir(root)).ServeHTTP(w, r)
	}))
	env.Defer(server.Close)
	env.Setenv("POSTERN_UPDATE_URL", server.URL)
	return os.MkdirAll(filepath.Join(root, "latest", "download"), 0o700)
}

// publishRelease makes a version the newest release, with any faults that are named after it.
func publishRelease(ts *testscript.TestScript, _ bool, args []string) {
	has := func(fault string) bool { return slices.Contains(args[1:], fault) }
	name := fmt.Sprintf("postern_%s_linux_%s", args[0][1:], runtime.GOARCH)
	path := ts.MkAbs(filepath.Join("releases", "download", args[0], name))
	ts.Check(os.RemoveAll(filepath.Dir(path)))
	ts.Check(os.MkdirAll(filepath.Dir(path), 0o700))
	write := func(path string, data []byte) { ts.Check(os.WriteFile(path, data, 0o600)) }
	content := []byte("#!/bin/sh\necho '{\"version\": \"v0.0.1\"}'\n")
	if len(args) == 1 || has("crashes") {
		var err error
		content, err = os.ReadFile("/proc/self/exe")
		ts.Check(err)
		content = append(content, mark+strings.Join(args, " ")...)
	}
	sums := fmt.Appendf(nil, "%x  %s.tar.gz\n%x  %[2]s\n", sha256.Sum256(nil), name, sha256.Sum256(content))
	signer := deriveKey(1)
	switch {
	case has("forged"):
		signer = deriveKey(2)
	case has("altered"):
		content = append(content, '#')
	case has("cut"):
		write(path+".cut", nil)
	}
	write(path, content)
	write(ts.MkAbs("releases/latest/download/checksums.txt"), sums)
	write(ts.MkAbs("releases/latest/download/checksums.txt.sig"), ed25519.Sign(signer, sums))
}
