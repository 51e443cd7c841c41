package mcpchan

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern"
)

func TestHowAndWhenATurnEnds(t *testing.T) {
	const named = `message_id="1.0"`
	thread := &postern.Thread{Channel: "C1", Root: "1.0"}
	for name, test := range map[string]struct {
		play    func(w *sessionActivity)
		minutes int
		outcome error
	}{
		"nothing":                   {func(*sessionActivity) {}, 5, errUnseen},
		"read, and no more":         {func(w *sessionActivity) { w.recordProgress(thread, seen) }, 5, errInactive},
		"a reaction, and no more":   {func(w *sessionActivity) { w.recordProgress(thread, touched) }, 5, nil},
		"a long command":            {func(w *sessionActivity) { w.recordPrompt(named) }, 15, errInactive},
		"answered, and interrupted": {func(w *sessionActivity) { w.recordPrompt(named); w.recordProgress(thread, answered) }, 15, nil},
		"cleared":                   {func(w *sessionActivity) { w.failAllTurns(errCleared) }, 0, errCleared},
		"a long wait for a person": {func(w *sessionActivity) {
			done := w.beginCall()
			time.Sleep(time.Hour)
			done()
		}, 65, errUnseen},
		"passed by for work at the terminal": {func(w *sessionActivity) {
			for range 10 {
				w.recordPrompt("typed")
				w.recordIdle(nil)
				time.Sleep(time.Minute)
			}
		}, 5, errUnseen},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, began := &Channel{activity: sessionActivity{inactivityTimeout: 5 * time.Minute}}, time.Now()
				open, played := c.activity.beginTurn(&postern.Turn{Thread: thread, TS: "1.0"}), make(chan struct{})
				go func() { test.play(&c.activity); close(played) }()
				assert.Equal(t, test.outcome, c.waitForOutcome(t.Context(), open))
				assert.Equal(t, time.Duration(test.minutes)*time.Minute, time.Since(began))
				<-played
			})
		})
	}
}

func TestWorkThatOutlivesItsTurnIsNotAttributedToTheNext(t *testing.T) {
	begin := func(w *sessionActivity, ts string) *turn {
		return w.beginTurn(&postern.Turn{Thread: &postern.Thread{Root: ts, Session: ts}, TS: ts})
	}
	for _, goesOn := range []bool{false, true} {
		w := &sessionActivity{inactivityTimeout: time.Hour}
		first := begin(w, "1.0")
		assert.Same(t, first, w.findCause("subagent").only)
		w.recordProgress(first.Thread, answered)
		w.endTurn(first, false)
		if goesOn {
			assert.Nil(t, w.findCause("").only)
		}
		second := begin(w, "2.0")
		assert.Equal(t, !goesOn, w.findCause("").only == second)
		assert.Nil(t, w.findCause("subagent").only)
	}
}
