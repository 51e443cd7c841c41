package txn

import (
	"context"
	"time"

	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/outbox"
)

// signalTTL is how long a stored signal waits for its receiver.
const signalTTL = time.Minute

// HandleSignal sets the handler of one kind of signal. A handler must not block.
func (m *Manager) HandleSignal(kind state.SignalKind, handler func(state.Signal)) {
	m.handlers[kind] = handler
}

// Signal sends s to the process of owner once the unit is committed. It does nothing if owner is empty.
func (u *UnitOfWork) Signal(owner string, s state.Signal) {
	switch owner {
	case "":
	case u.manager.OwnerID():
		u.OnCommit(func() { u.manager.dispatchSignal(s) })
	default:
		storeSignal(u.Tx, owner, s)
	}
}

func storeSignal(tx *sqlstore.Tx, owner string, s state.Signal) {
	state.Signals.Set(tx, state.NewUniqueKey(owner), s, signalTTL)
	tx.Notify(SignalTopic(owner))
}

// A Responder returns the response to request, and the owner that receives it. If receiver is
// empty, request goes to its handler. A Responder runs in a transaction, so it must not block.
type Responder func(request state.Signal) (receiver string, response state.Signal)

// SetResponder answers stored signals of one kind in the transaction that receives them, which saves a commit.
func (m *Manager) SetResponder(kind state.SignalKind, responder Responder) {
	m.responders[kind] = responder
}

// SignalTopic is published when a signal is stored for owner.
func SignalTopic(owner string) string { return "signal/" + owner }

// ReceiveSignals removes the signals that other processes stored for this one,
// and handles them. alsoRead runs in the same transaction.
func (m *Manager) ReceiveSignals(ctx context.Context, alsoRead func(*sqlstore.Tx)) error {
	var received []state.Signal
	err := m.DB.Update(ctx, func(tx *sqlstore.Tx) error {
		alsoRead(tx)
		received = nil
		for _, record := range state.Signals.List(tx, m.OwnerID()+"/") {
			state.Signals.Delete(tx, record.Key)
			if responder := m.responders[record.Value.Kind]; responder != nil {
				if receiver, response := responder(record.Value); receiver != "" {
					storeSignal(tx, receiver, response)
					continue
				}
			}
			received = append(received, record.Value)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, s := range received {
		m.dispatchSignal(s)
	}
	return nil
}

func (m *Manager) dispatchSignal(s state.Signal) {
	if handler := m.handlers[s.Kind]; handler != nil {
		handler(s)
	}
}

// RequestStop stops the turn of an active inbox item, even if its process is dead.
func (u *UnitOfWork) RequestStop(item outbox.Item) {
	state.Handled.Set(u.Tx, state.StopKey(item.Key), true, state.KeyRetention)
	u.Signal(u.Inbox().Owner(item.Lane), state.Signal{Kind: state.SignalStop, Key: item.Key})
}
