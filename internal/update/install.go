package update

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"

	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/setup"
)

// The states of a [Result].
const (
	Installing = "installing"
	Installed  = "installed" // it runs from the next start
	Running    = "running"   // the service came up healthy on it
	RolledBack = "rolled back"
	Failed     = "failed" // Error says what is installed now
)

const resultFile = "update.json"

// A Result is how an update went.
type Result struct {
	Version int       `json:"version"`
	From    string    `json:"from"`
	To      string    `json:"to"`
	State   string    `json:"state"`
	Error   string    `json:"error,omitempty"`
	Time    time.Time `json:"time"`
}

// Last returns the result of the home's last update, or nil if there was none. It returns an error if the stored
// result cannot be read or decoded.
func Last(dir home.Dir) (*Result, error) {
	path := dir.Path(resultFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r := new(Result)
	if json.Unmarshal(data, r) != nil || r.Version != 1 {
		return nil, fmt.Errorf("%s is damaged or from a newer release; remove it", path)
	}
	return r, nil
}

func (r *Result) saveState(dir home.Dir) error {
	r.Version, r.Time = 1, time.Now().UTC()
	data, _ := json.Marshal(r)
	return endpoint.Write(dir.Path(resultFile), data)
}

// Options adjust [Install].
type Options struct {
	// Wait is how long the service has to become healthy. Zero means three minutes.
	Wait time.Duration
	// Before is called ahead of the swap, and can reject it.
	Before func(Release) error
}

// Install replaces the program with the newest release. If the home's service is
// running it is restarted, and must then report that release as ready.
func Install(ctx context.Context, dir home.Dir, opts Options) (Result, error) {
	release, err := Check(ctx, dir)
	if err == nil {
		err = release.checkInstallable()
	}
	result := Result{From: release.Current, To: release.Latest, State: Failed}
	var self string
	if err == nil {
		self, err = service.Self()
	}
	if err == nil {
		err = dir.Make()
	}
	if err != nil {
		return result, err
	}
	lock := flock.New(siblingPath(self, "lock"))
	defer lock.Close()
	if got, err := lock.TryLock(); err != nil {
		return result, fmt.Errorf("the program's directory cannot be written: %w; update it the way that it was installed", err)
	} else if !got {
		return result, errors.New("another update of this program is under way")
	}
	result.State = Installing
	if err := result.saveState(dir); err != nil {
		return result, err
	}
	if result.State, err = replaceProgram(ctx, dir, self, release, opts); err != nil {
		result.Error = err.Error()
	}
	err = errors.Join(err, result.saveState(dir))
	return result, err
}

// siblingPath returns the path of a hidden file in the program's directory, with the same extension.
func siblingPath(program, role string) string {
	return filepath.Join(filepath.Dir(program), "."+role+"-"+filepath.Base(program))
}

func replaceProgram(ctx context.Context, dir home.Dir, program string, release Release, opts Options) (state string, err error) {
	s, err := service.Find(dir)
	if err != nil && !errors.Is(err, service.ErrNotInstalled) {
		return Failed, err
	}
	programInfo, err := os.Stat(program)
	if err != nil {
		return Failed, err
	}
	if s != nil {
		if serviceInfo, _ := os.Stat(s.Program); !os.SameFile(programInfo, serviceInfo) {
			return Failed, fmt.Errorf("this home's service runs another copy of the program; run: %s update", s.Program)
		}
	}
	restart := s != nil && s.Running(ctx)
	if _, err := endpoint.Find(dir); restart && err != nil {
		return Failed, errors.New("the service has no console, through which its health could be checked; stop the service, update, and start it again")
	}
	if _, err := os.Stat(dir.Path(home.Access)); err == nil { // without a home, no agent would fail to start
		if _, err := setup.CheckSandbox(ctx, dir); err != nil {
			return Failed, fmt.Errorf("nothing was installed, since the agent would not start: %w", err)
		}
	}
	next, previous := siblingPath(program, "next"), siblingPath(program, "previous")
	defer os.Remove(next)
	if err = downloadRelease(ctx, release, next, programInfo.Mode().Perm()); err == nil {
		err = smokeTest(ctx, next, release.Latest)
	}
	if err == nil && opts.Before != nil {
		err = opts.Before(release)
	}
	if err == nil {
		err = swapProgram(next, program, previous)
	}
	if err != nil {
		return Failed, fmt.Errorf("%w (%s stays installed)", err, release.Current)
	}
	if !restart {
		return Installed, nil
	}
	wait := cmp.Or(opts.Wait, 3*time.Minute)
	unhealthy := waitUntilHealthy(ctx, dir, s, release.Latest, wait)
	if unhealthy == nil {
		return Running, nil
	}
	unhealthy = fmt.Errorf("%s did not come up healthy: %w", release.Latest, unhealthy)
	if err := swapProgram(previous, program, next); err != nil {
		return Failed, fmt.Errorf("%w, and is still installed: %w; move %s into its place", unhealthy, err, previous)
	}
	if err := waitUntilHealthy(context.WithoutCancel(ctx), dir, s, release.Current, wait); err != nil { // an interrupt must not leave it down
		return RolledBack, fmt.Errorf("%w; %s is back, but is not healthy either: %w; see: postern doctor", unhealthy, release.Current, err)
	}
	return RolledBack, fmt.Errorf("%w; %s is running again; see: postern service logs", unhealthy, release.Current)
}

func downloadRelease(ctx context.Context, release Release, path string, mode os.FileMode) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	_ = os.Remove(path) // left by a crash; if it stays, OpenFile says so
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	hash := sha256.New()
	err = fetchURL(ctx, io.MultiWriter(f, hash), release.url, maxProgram)
	if err == nil && hex.EncodeToString(hash.Sum(nil)) != release.sum {
		err = errors.New("the download does not match its signed checksum; try again")
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// smokeTest checks that the program at path runs on this machine and reports the expected version.
func smokeTest(ctx context.Context, path, expected string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, "version", "--json").Output()
	if err != nil {
		return fmt.Errorf("%s does not run here: %w", expected, err)
	}
	var says struct{ Version string }
	if json.Unmarshal(out, &says) != nil || says.Version != expected {
		return fmt.Errorf("the program of %s calls itself %q", expected, says.Version)
	}
	return nil
}

// swapProgram atomically replaces program with from, and keeps the old file at backupPath.
func swapProgram(from, program, backupPath string) error {
	_ = os.Remove(backupPath) // if it stays, keep says so
	keep := os.Link
	if runtime.GOOS == "windows" { // a running program can be renamed there, but not replaced
		keep = os.Rename
	}
	if err := keep(program, backupPath); err != nil {
		return err
	}
	err := os.Rename(from, program)
	if err != nil {
		_ = os.Rename(backupPath, program) // the first error is the one to report
	}
	return err
}

// A service is healthy after steadyPolls answers in a row, so that one that
// crashes at once is not. After as many polls without a process it has failed.
const (
	steadyPolls = 5
	pollEvery   = time.Second / 2
)

func waitUntilHealthy(ctx context.Context, dir home.Dir, s *service.Service, expected string, wait time.Duration) error {
	if err := s.Restart(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	last := errors.New("it did not stay up")
	for steady, down := 0, 0; steady < steadyPolls; {
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return last
		}
		got, err := endpoint.Ready(ctx, dir)
		if err == nil && got != expected {
			err = fmt.Errorf("the home is served by %s, so stop its other processes first", got)
		}
		if ctx.Err() != nil {
			return last
		} else if steady++; err == nil {
			continue
		}
		if steady, last = 0, err; !s.Running(ctx) && ctx.Err() == nil {
			down++
		}
		if down == steadyPolls {
			return errors.New("it stopped")
		}
	}
	return nil
}
