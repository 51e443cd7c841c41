package delivery

import (
	"context"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
	"github.com/postern/postern/slackio"
)

// NotifyUser is Notify by DM. The notice is stored with u, and queued by SendDirectNotices.
func (s *Service) NotifyUser(u *txn.UnitOfWork, user, key, template string, args ...any) {
	state.DirectNotices.Set(u.Tx, key, state.DirectNotice{User: user, Text: s.FormatNotice(template, args...)}, state.KeyRetention)
}

// SendDirectNotices opens the DM of each stored notice, and queues the notice there. It discards
// one whose DM Slack rejects. After any other error the remaining notices stay stored.
func (s *Service) SendDirectNotices(ctx context.Context) error {
	records, err := state.View(ctx, s.Txn.DB, func(tx *sqlstore.Tx) []sqlstore.Record[state.DirectNotice] { return state.DirectNotices.List(tx, "") })
	if err != nil {
		return err
	}
	for _, record := range records {
		notice := record.Value
		channel, err := s.Slack.OpenDM(ctx, notice.User)
		if slackio.IsPermanent(err) {
			s.Log.Error("cannot notify a user by DM", "user", notice.User, "notice", notice.Text, "error", err)
		} else if err != nil {
			return err
		}
		if err := s.Txn.Run(ctx, func(u *txn.UnitOfWork) error {
			if state.DirectNotices.Delete(u.Tx, record.Key); channel != "" {
				s.Notify(u, state.Address{Channel: channel, User: notice.User, DM: true}, record.Key, "%s", Markup(notice.Text))
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
