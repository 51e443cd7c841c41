// Package update replaces the program with a newer release that a trusted key
// has signed, and puts the old one back if the new one does not come up healthy.
//
// A release is laid out as on GitHub: latest/download/checksums.txt, the raw
// Ed25519 signature of that in checksums.txt.sig, and the programs at
// download/vVERSION/postern_VERSION_OS_ARCH. The version is read from the signed names.
package update

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/version"
	"github.com/postern/postern/journal"
)

// Key is the release key in base64, set with -ldflags -X. [KeyFile] in a home takes its place.
var Key string

// What a home can say about updates.
const (
	KeyFile     = "release.pub"
	URLVariable = "POSTERN_UPDATE_URL"
)

const (
	defaultURL   = "https://github.com/postern/postern/releases"
	maxChecksums = 1 << 20
	maxProgram   = 512 << 20
)

// A Release is the newest one, beside the one that is running.
type Release struct {
	Current string `json:"current"`
	Latest  string `json:"latest"`
	// Available means that Latest is the newer.
	Available bool `json:"available"`

	url, sum string
}

// Check returns the newest release, if the trusted key has signed it. It changes nothing.
func Check(ctx context.Context, dir home.Dir) (Release, error) {
	r := Release{Current: version.Version}
	key, err := loadTrustedKey(dir)
	if err != nil {
		return r, err
	}
	base, err := getServerURL(dir)
	if err != nil {
		return r, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var sums, signature bytes.Buffer
	if err = fetchURL(ctx, &sums, base+"/latest/download/checksums.txt", maxChecksums); err == nil {
		err = fetchURL(ctx, &signature, base+"/latest/download/checksums.txt.sig", maxChecksums)
	}
	if err != nil {
		return r, err
	}
	if !ed25519.Verify(key, sums.Bytes(), signature.Bytes()) {
		return r, errors.New("the release's checksums are not signed by the trusted key, so it is refused; try again later, and report it if this stays")
	}
	for line := range strings.Lines(sums.String()) {
		sum, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		rest, programInfo := strings.CutPrefix(strings.TrimSuffix(name, ".exe"), "postern_")
		number, fits := strings.CutSuffix(rest, "_"+runtime.GOOS+"_"+runtime.GOARCH)
		if v := "v" + number; programInfo && fits && semver.IsValid(v) {
			r.Latest, r.url, r.sum = v, base+"/download/"+v+"/"+name, sum
			r.Available = semver.IsValid(r.Current) && semver.Compare(v, r.Current) > 0
			return r, nil
		}
	}
	return r, fmt.Errorf("the newest release has no program for %s on %s", runtime.GOOS, runtime.GOARCH)
}

// ErrCurrent means that the newest release is the one that is running.
var ErrCurrent = errors.New("this is the newest release")

// checkInstallable returns the reason why a release is not Available.
func (r Release) checkInstallable() error {
	switch {
	case r.Available:
		return nil
	case !semver.IsValid(r.Current):
		return fmt.Errorf("this program is no release but %s, so %s may be older; build it again from the source", r.Current, r.Latest)
	case semver.Compare(r.Latest, r.Current) < 0:
		return fmt.Errorf("the server offers %s, which is older than this %s; a downgrade is never installed", r.Latest, r.Current)
	}
	return fmt.Errorf("%w, %s", ErrCurrent, r.Current)
}

func loadTrustedKey(dir home.Dir) (ed25519.PublicKey, error) {
	key, err := journal.ReadPublicKey(dir.Path(KeyFile))
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if key, err = base64.StdEncoding.DecodeString(Key); err != nil || len(key) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("this build has no release key, so no release can be verified; save the publisher's public key as %s", dir.Path(KeyFile))
	}
	return key, nil
}

func getServerURL(dir home.Dir) (string, error) {
	base := strings.TrimRight(cmp.Or(dir.Getenv(URLVariable), defaultURL), "/")
	u, err := url.Parse(base)
	if err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback()) {
		return "", fmt.Errorf("%s must be an https address, or http on loopback", URLVariable)
	}
	return base, nil
}

func fetchURL(ctx context.Context, w io.Writer, address string, limit int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("the release server does not answer: %w", err)
	}
	defer response.Body.Close()
	if address = request.URL.Redacted(); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s; check %s", address, response.Status, URLVariable)
	}
	if n, err := io.Copy(w, io.LimitReader(response.Body, limit+1)); err != nil {
		return fmt.Errorf("the download of %s was truncated: %w; try again", address, err)
	} else if n > limit {
		return fmt.Errorf("%s is over %d MiB, so it is refused", address, limit>>20)
	}
	return nil
}
