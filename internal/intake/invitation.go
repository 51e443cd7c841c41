package intake

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/slackio"
)

// invitationTTL is how long a mention waits in memory for its channel to be opted in.
const invitationTTL = time.Minute

// invitations holds, by channel, an owner's mention that may precede the event that opts the channel in.
type invitations struct {
	mu        sync.Mutex
	byChannel map[string]invitation
}

type invitation struct {
	message    *slackio.Message
	receivedAt time.Time
}

// holdInvitation keeps m, which was dropped for reason, for handleInvitation. isListed reports that its channel
// was opted in since rules were read, so that the caller must evaluate m again.
func (s *Service) holdInvitation(rules *config.Rules, m *slackio.Message, reason gate.Reason) (isListed bool) {
	if reason != gate.ReasonUnknownChannel || !m.Mention || len(rules.ChannelPatterns) == 0 || !rules.IsOwner(m.User) {
		return false
	}
	held := &s.invitations
	held.mu.Lock()
	defer held.mu.Unlock()
	if _, isListed = s.Rules.Current().Channel(m.Channel); isListed {
		return true
	}
	if held.byChannel == nil {
		held.byChannel = map[string]invitation{}
	}
	maps.DeleteFunc(held.byChannel, func(_ string, i invitation) bool { return time.Since(i.receivedAt) > invitationTTL })
	held.byChannel[m.Channel] = invitation{m, time.Now()}
	return false
}

// handleInvitation handles the mention that invited the bot to channel. If none is held it requests a scan, since
// an app that does not subscribe to app_mention receives no event for it.
func (s *Service) handleInvitation(ctx context.Context, channel string) error {
	if _, isListed := s.Rules.Current().Channel(channel); !isListed {
		return nil
	}
	s.invitations.mu.Lock()
	held, ok := s.invitations.byChannel[channel]
	delete(s.invitations.byChannel, channel)
	s.invitations.mu.Unlock()
	if !ok || time.Since(held.receivedAt) > invitationTTL {
		s.Gap.requestChannelScan(channel)
		return nil
	}
	_, err := s.handleMessage(ctx, held.message, nil)
	return err
}
