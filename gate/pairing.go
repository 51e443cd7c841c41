package gate

import (
	"crypto/rand"
	"errors"
	"maps"
	"strings"
	"time"
)

// Pairing is an open request to become an owner. Times are Unix milliseconds.
type Pairing struct {
	SenderID  string `json:"senderId" id:"user"`
	ChatID    string `json:"chatId" id:"channel"`
	CreatedAt int64  `json:"createdAt"`
	ExpiresAt int64  `json:"expiresAt"`
	Replies   int    `json:"replies"`
}

const (
	pairingTTL     = time.Hour
	maxPairings    = 3
	maxPairReplies = 2
)

// Errors of pairing.
var (
	// ErrNoPairing is returned when the sender must get no reply: pairing is disabled, three codes
	// are pending, or the sender's code has been sent twice.
	ErrNoPairing = errors.New("no pairing code is issued")
	// ErrUnknownCode is returned for a code that is not pending.
	ErrUnknownCode = errors.New("no such pairing code, or it has expired; a new direct message to the bot gets a new one")
)

// RequestPairing returns the code to send to user in the DM chat, or [ErrNoPairing]. The code
// expires after an hour.
func (f AccessFile) RequestPairing(user, chat string, now time.Time) (code string, err error) {
	err = f.Update(func(a *Access) error {
		if a.DMPolicy != DMPairing {
			return ErrNoPairing
		}
		a.expirePairings(now)
		for open, p := range a.Pending {
			if p.SenderID != user {
				continue
			}
			if p.Replies >= maxPairReplies {
				return ErrNoPairing
			}
			p.Replies++
			code, a.Pending[open] = open, p
			return nil
		}
		if len(a.Pending) >= maxPairings {
			return ErrNoPairing
		}
		if a.Pending == nil {
			a.Pending = map[string]Pairing{}
		}
		for code == "" || a.Pending[code].SenderID != "" || strings.ContainsAny(code, "IO") {
			code = rand.Text()[:6]
		}
		a.Pending[code] = Pairing{SenderID: user, ChatID: chat, CreatedAt: now.UnixMilli(), ExpiresAt: now.Add(pairingTTL).UnixMilli(), Replies: 1}
		return nil
	})
	if err != nil {
		return "", err
	}
	return code, nil
}

// Pair consumes code and makes its sender an owner, or returns [ErrUnknownCode]. Call it only for
// an operator at the terminal, never in response to a message.
func (f AccessFile) Pair(code string, now time.Time) (p Pairing, err error) {
	err = f.Update(func(a *Access) error {
		a.expirePairings(now)
		for open := range a.Pending {
			if strings.EqualFold(open, strings.TrimSpace(code)) {
				p = a.Pending[open]
				delete(a.Pending, open)
				a.AllowFrom = appendUnique(a.AllowFrom, p.SenderID)
				return nil
			}
		}
		return ErrUnknownCode
	})
	return p, err
}

func (a *Access) expirePairings(now time.Time) {
	maps.DeleteFunc(a.Pending, func(_ string, p Pairing) bool { return p.ExpiresAt <= now.UnixMilli() })
}
