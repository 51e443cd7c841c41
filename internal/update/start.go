package update

import (
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/service"
)

// Start begins "postern update" in a process that outlives this one, and returns
// the release that it installs. [Last] has the outcome. With nothing newer, the
// error is [ErrCurrent].
func Start(ctx context.Context, dir home.Dir) (Release, error) { return startUpdate(ctx, dir) }

func startUpdate(ctx context.Context, dir home.Dir, flags ...string) (Release, error) {
	release, err := Check(ctx, dir)
	if err == nil {
		err = release.checkInstallable()
	}
	if err != nil {
		return release, err
	}
	last, err := Last(dir)
	if err != nil {
		return release, err
	}
	if last != nil && last.State == Installed && last.To == release.Latest && last.From == release.Current && isInstalled(ctx, last.To) {
		return release, fmt.Errorf("%s is installed already; restart Postern to run it", last.To)
	}
	self, err := service.Self()
	if err != nil {
		return release, err
	}
	return release, service.StartDetached(ctx, dir, self, append([]string{"update", "--home", dir.Path()}, flags...)...)
}

func isInstalled(ctx context.Context, release string) bool {
	self, err := service.Self()
	return err == nil && smokeTest(ctx, self, release) == nil
}

// NewChatCommand returns !update, which only the owner can run, in their own DM.
func NewChatCommand(dir home.Dir) postern.Verb {
	return postern.Verb{Name: "update", Help: "install the newest signed release of Postern", Admin: true, Confirm: true,
		Run: func(ctx context.Context, c postern.Call) (string, error) {
			if !c.IsOwnerDM() {
				return "", errors.New("only the owner can ask for it, in their own DM")
			}
			release, err := startUpdate(ctx, dir, "--tell", c.User)
			if errors.Is(err, ErrCurrent) {
				return release.Current + " is the newest release.", nil
			} else if err != nil {
				return "", err
			}
			return fmt.Sprintf("Updating from %s to %s. I will tell you how it went.", release.Current, release.Latest), nil
		}}
}
