package slackio_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/outbox"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

// describeOutcome returns how the outbox classifies a failed send.
func describeOutcome(err error) string {
	e, known := errors.AsType[*outbox.SendError](err)
	switch {
	case err == nil:
		return "sent"
	case !known:
		return "in doubt"
	case e.Permanent:
		return "dead"
	case e.Paused:
		return "paused"
	}
	return "later"
}

func TestAPartIsPostedWithItsKeyThenChangedThenDeleted(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	r.startListener(nil)
	root := r.sim.Say("C1", "U100", "question")
	m := r.postPart("k", slackio.Part{Channel: "C1", Thread: root.TS, Markdown: "# One"})
	assert.Equal(t, []any{"# One", root.TS, false}, []any{m.Body(), m.Thread, m.Unfurls})
	echo := r.waitForMessage(m)
	assert.Equal(t, []any{true, "k", "# One"}, []any{echo.Self, echo.Key, echo.Text})

	d := newDelivery("k", slackio.Part{Channel: "C1", Thread: root.TS, Text: "two"})
	d.Receipt = m.TS
	_, err := r.Send(r.ctx, d)
	require.NoError(t, err)
	require.Len(t, r.sim.Replies(root), 1)
	assert.Equal(t, "two", r.sim.Replies(root)[0].Body())

	d.Body = slackio.Part{Channel: "C1", Delete: true}.Encode()
	for range 2 {
		_, err = r.Send(r.ctx, d)
		require.NoError(t, err)
	}
	assert.Empty(t, r.sim.Replies(root))
}

func TestReactionsAreSafeToRepeat(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	p := slackio.Part{Channel: "C1", Target: r.sim.Say("C1", "U100", "hi").TS, Reaction: ":eyes:"}
	r.postPart("k", p)
	assert.Equal(t, []string{"eyes"}, r.postPart("k", p).Reactions)
	p.Remove = true
	r.postPart("k", p)
	assert.Empty(t, r.postPart("k", p).Reactions)
}

func TestSendErrorsAreClassifiedAndNotRetried(t *testing.T) {
	for expected, faults := range map[string][]slacksim.Fault{
		"in doubt": {slacksim.LostAnswer(), slacksim.ServerError(503), slacksim.Refuse("internal_error"), slacksim.Refuse("fatal_error")},
		"dead":     {slacksim.Refuse("is_archived"), slacksim.Refuse("not_in_channel"), slacksim.Refuse("missing_scope")},
		"paused":   {slacksim.Refuse("token_revoked"), slacksim.Refuse("invalid_auth")},
		"later":    {slacksim.ServerError(403), slacksim.RateLimit(time.Minute)},
	} {
		t.Run(expected, func(t *testing.T) {
			r := newFixture(t, slacksim.Config{})
			for i, fault := range faults {
				r.sim.Inject("chat.postMessage", 1, fault)
				_, err := r.Send(r.ctx, newDelivery("k", slackio.Part{Channel: "C1", Text: "hi"}))
				assert.Equal(t, expected, describeOutcome(err), "%+v: %v", fault, err)
				assert.Equal(t, i+1, r.sim.Calls("chat.postMessage"))
			}
		})
	}
}

func TestLostResponseIsReconciledByFind(t *testing.T) {
	r := newFixture(t, slacksim.Config{PageSize: 2})
	root := r.sim.Say("C1", "U100", "root")
	for i, thread := range []string{"", root.TS} {
		key := strconv.Itoa(i)
		d := newDelivery(key, slackio.Part{Channel: "C1", Thread: thread, Markdown: "answer"})
		postOtherMessages := func() {
			for range 5 {
				r.sim.Say("C1", "U100", "not ours", slacksim.InThread(thread),
					slacksim.WithMetadata(`{"event_type":"postern_part","event_payload":{"key":"`+key+`"}}`))
			}
		}
		postOtherMessages()
		ts, err := r.Find(r.ctx, d)
		require.NoError(t, err)
		assert.Empty(t, ts, "another sender's metadata proves nothing")

		r.sim.Inject("chat.postMessage", 1, slacksim.LostAnswer().NoEcho())
		_, err = r.Send(r.ctx, d)
		require.Equal(t, "in doubt", describeOutcome(err))
		postOtherMessages()
		ts, err = r.Find(r.ctx, d)
		require.NoError(t, err)
		m, _ := r.sim.Message("C1", ts)
		assert.Equal(t, "answer", m.Body())
	}
}

func TestFindReturnsErrorWhenHistoryFails(t *testing.T) {
	r := newFixture(t, slacksim.Config{Scopes: []string{"chat:write"}})
	d := newDelivery("k", slackio.Part{Channel: "C1", Text: "hi"})
	_, err := r.Find(r.ctx, d)
	assert.ErrorContains(t, err, "add the bot scope channels:history")
	r.sim.Revoke()
	_, err = r.Find(r.ctx, d)
	assert.Equal(t, "paused", describeOutcome(err))
}

func TestRateLimitDelaysOnlyItsChannel(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	r.sim.AddChannel(slacksim.Channel{ID: "C2", Name: "other"})
	r.sim.Inject("chat.postMessage", 1, slacksim.RateLimit(time.Hour))
	for _, key := range []string{"a", "b"} {
		_, err := r.Send(r.ctx, newDelivery(key, slackio.Part{Channel: "C1", Text: "hi"}))
		sendErr, ok := errors.AsType[*outbox.SendError](err)
		require.True(t, ok)
		assert.Greater(t, sendErr.After, 59*time.Minute)
	}
	assert.Equal(t, 1, r.sim.Calls("chat.postMessage"))
	r.postPart("c", slackio.Part{Channel: "C2", Text: "hi"})
}

func TestUploadIsSharedOnceWhicheverResponseIsLost(t *testing.T) {
	for _, method := range []string{"files.getUploadURLExternal", "files.completeUploadExternal"} {
		for _, fault := range []slacksim.Fault{slacksim.LostAnswer(), slacksim.ServerError(503)} {
			t.Run(fmt.Sprint(method, fault.Status), func(t *testing.T) {
				r := newFixture(t, slacksim.Config{})
				root := r.sim.Say("C1", "U100", "the log, please")
				p := slackio.Part{Channel: "C1", Thread: root.TS, File: &slackio.Upload{Name: "a.log", Data: []byte("one\n\x00\xff")}}
				d := newDelivery("k", p)
				r.sim.Inject(method, 1, fault)
				_, err := r.Send(r.ctx, d)
				require.Error(t, err)
				found, err := r.Find(r.ctx, d)
				require.NoError(t, err)
				assert.Equal(t, len(r.sim.Replies(root)) == 1, found != "")
				_, err = r.Send(r.ctx, d)
				require.NoError(t, err)
				require.Len(t, r.sim.Replies(root), 1)
				assert.Equal(t, p.File.Data, r.sim.Replies(root)[0].Files[0].Data)

				p.File.Data = []byte("two\n\x00\xff")
				d.Body = p.Encode()
				_, err = r.Send(r.ctx, d)
				require.NoError(t, err)
				assert.Len(t, r.sim.Replies(root), 2, "another file of the same name and size")
			})
		}
	}
}

func TestADownloadIsTheFileOrAnError(t *testing.T) {
	r := newFixture(t, slacksim.Config{})
	r.startListener(nil)
	page := []byte("<!DOCTYPE html><p>a real page</p>")
	f := r.waitForMessage(r.sim.Say("C1", "U100", "see", slacksim.WithFile("a.html", page))).Files[0]
	data, err := r.Download(r.ctx, f, 1<<20)
	require.NoError(t, err)
	assert.Equal(t, page, data)

	for _, size := range []int64{f.Size, 1} {
		_, err = r.Download(r.ctx, slackio.File{URL: f.URL, Size: size}, 5)
		assert.ErrorIs(t, err, slackio.ErrTooLarge)
	}
	var visits atomic.Int32
	foreign := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { visits.Add(1) }))
	defer foreign.Close()
	for _, url := range []string{foreign.URL + "/files-pri/a", r.sim.APIURL() + "auth.test", ""} {
		_, err = r.Download(r.ctx, slackio.File{URL: url}, 1<<20)
		assert.ErrorContains(t, err, "not kept on Slack's file host")
	}
	assert.Zero(t, visits.Load())

	r.sim.SetScopes("chat:write")
	_, err = r.Download(r.ctx, f, 1<<20)
	assert.ErrorContains(t, err, "files:read")
}

func TestATokenFollowsNoRedirectToAnotherHost(t *testing.T) {
	var visits atomic.Int32
	foreign := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { visits.Add(1) }))
	defer foreign.Close()
	api := httptest.NewServer(http.RedirectHandler(foreign.URL, http.StatusTemporaryRedirect))
	defer api.Close()
	c, err := slackio.New(slackio.Config{BotToken: slacksim.BotToken, SendOnly: true, APIURL: api.URL})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Download(t.Context(), slackio.File{URL: api.URL + "/files-pri/a"}, 100)
	assert.ErrorContains(t, err, "neither the Slack API")
	_, err = c.Identify(t.Context())
	assert.ErrorContains(t, err, "neither the Slack API")
	assert.Zero(t, visits.Load())
}

func TestUndecodablePartIsRejected(t *testing.T) {
	for body, expected := range map[string]string{`{"v":2}`: "update it", `{"v":1`: "damaged", `{}`: "no version"} {
		_, err := slackio.DecodePart([]byte(body))
		assert.ErrorContains(t, err, expected)
	}
}
