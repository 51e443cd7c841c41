package setup

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/slackio"
)

// PairingTTL is how long [Pair] waits.
const PairingTTL = 10 * time.Minute

var (
	errNoCode  = errors.New("nobody sent the code in time; check that the app subscribes to the event message.im, or name yourself with --owner USER_ID")
	errNotOurs = errors.New("left for the other program on this app token")
)

// Pair returns the workspace member who first sends the bot a DM with a new code. Once connected, it calls show
// with the code and the number of the app's other sockets, which may receive that DM instead.
func Pair(ctx context.Context, client *slackio.Client, show func(code string, others int)) (user string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, PairingTTL, errNoCode)
	defer cancel()
	code := strings.NewReplacer("O", "8", "I", "9").Replace(rand.Text()[:8])
	var (
		mu     sync.Mutex
		shown  bool
		others int
	)
	err = client.Listen(ctx, func(_ context.Context, event slackio.Event) (any, error) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *slackio.Connected:
			if !shown {
				shown, others = true, max(e.Sockets-1, 0)
				show(code, others)
			}
			return nil, nil
		case *slackio.Message:
			if user == "" && e.DM && e.Bot == "" && !e.External && strings.Contains(strings.ToUpper(e.Text), code) {
				user = e.User
				cancel()
				return nil, nil
			}
		}
		if others > 0 { // Slack sends it again
			return nil, errNotOurs
		}
		return nil, nil
	})
	if err == nil && user == "" {
		err = context.Cause(ctx)
	}
	return user, err
}
