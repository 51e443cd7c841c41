package postern_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern"
	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/sqlstore"
	"github.com/postern/postern/outbox"
	"github.com/postern/postern/policy/approval"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio/slacksim"
)

var (
	anaKey             = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	benKey             = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, 32))
	rogueKey           = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{3}, 32))
	approverKeysAccess = `"approverKeys": {"ana": "` + formatPublicKey(anaKey) + `", "ben": "` + formatPublicKey(benKey) + `"}`
	postAccess         = approverKeysAccess + `, "postTo": ["` + ops + `", "C0OTHER"]`
	summary            = postern.Post{Channel: ops, Text: "42 loans out"}
)

func formatPublicKey(key ed25519.PrivateKey) string {
	return approval.FormatPublicKey(key.Public().(ed25519.PublicKey))
}

func signGrant(p postern.Post, key ed25519.PrivateKey, signer string, ttl time.Duration) string {
	digest, _ := p.Digest()
	return approval.Sign(key, signer, digest, time.Now().Add(ttl)).String()
}

func withGrants(p postern.Post, grants ...string) postern.Post {
	if p.Grants = grants; grants == nil {
		p.Grants = []string{signGrant(p, anaKey, "ana", time.Hour)}
	}
	return p
}

func TestBadPostIsRefusedWithZeroCallsToSlack(t *testing.T) {
	twoPeople := postAccess + `, "policy": [{"id": "p", "effect": "require_approval", "approvers": 2, "match": {"tool": "post"}}]`
	for name, c := range map[string]struct {
		access string
		post   postern.Post
	}{
		"no grant":          {postAccess, summary},
		"another channel":   {postAccess, withGrants(summary, signGrant(postern.Post{Channel: "C0OTHER", Text: summary.Text}, anaKey, "ana", time.Hour))},
		"other text":        {postAccess, withGrants(summary, signGrant(postern.Post{Channel: ops, Text: "all borrowers"}, anaKey, "ana", time.Hour))},
		"expired":           {postAccess, withGrants(summary, signGrant(summary, anaKey, "ana", -time.Second))},
		"untrusted":         {postAccess, withGrants(summary, signGrant(summary, rogueKey, "ana", time.Hour))},
		"garbled":           {postAccess, withGrants(summary, "nonsense")},
		"off the list":      {postAccess, withGrants(postern.Post{Channel: "C0PARTNER", Text: "x", Ask: true})},
		"unset list":        {approverKeysAccess, withGrants(summary)},
		"empty list":        {approverKeysAccess + `, "postTo": []`, withGrants(summary)},
		"denied by a rule":  {postAccess + `, "policy": [{"id": "p", "effect": "deny", "match": {"tool": "post"}}]`, withGrants(summary)},
		"one signer twice":  {twoPeople, withGrants(summary, signGrant(summary, anaKey, "ana", time.Hour), signGrant(summary, anaKey, "ana", time.Hour))},
		"a rule for * only": {postAccess + `, "policy": [{"id": "p", "effect": "auto_approve", "match": {"tool": "*"}}]`, summary},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			s.WriteAccess(c.access)
			_, err := s.Open(nil).Post(s.Ctx, c.post)
			require.ErrorIs(t, err, postern.ErrDenied)
			assert.Zero(t, s.Calls(""))
			assert.Equal(t, []string{"deny"}, s.getOutcomes(audit.Decision))
		})
	}
}

func TestGrantedPostLandsOnceThoughProcessesRace(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postAccess + `, "policy": [{"id": "p", "effect": "require_approval", "approvers": 2, "match": {"tool": "post"}}]`)
	p := withGrants(summary, signGrant(summary, anaKey, "ana", time.Hour), signGrant(summary, benKey, "ben", time.Hour))
	errs := make(chan error)
	for range 4 {
		b := s.Open(nil)
		go func() { _, err := b.Post(s.Ctx, p); errs <- err }()
	}
	landed := 0
	for range 4 {
		if err := <-errs; err == nil {
			landed++
		} else {
			require.ErrorIs(t, err, approval.ErrSpent)
		}
	}
	assert.Equal(t, 1, landed)
	assert.Len(t, s.Thread(ops, ""), 1)

	calls := s.Calls("")
	_, err := s.Open(nil).Post(s.Ctx, p)
	require.ErrorIs(t, err, approval.ErrSpent)
	assert.Equal(t, calls, s.Calls(""))
}

func TestPostIsCheckedAgainAtRelease(t *testing.T) {
	for name, tamper := range map[string]func(fixture, *postern.Bridge, string){
		"no longer in postTo": func(s fixture, _ *postern.Bridge, _ string) { s.WriteAccess(approverKeysAccess) },
		"altered": func(s fixture, b *postern.Bridge, key string) {
			require.NoError(s.T, postern.Store(b).Update(s.Ctx, func(tx *sqlstore.Tx) error {
				item, _ := tx.Queue("out").Get(key)
				tx.Queue("out").Put("", outbox.Message{Lane: item.Lane, Key: key, Replace: true, Body: bytes.ReplaceAll(item.Body, []byte(ops), []byte("C0OTHER"))})
				return nil
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			s.WriteAccess(postAccess)
			b := s.Open(nil)
			s.Hook(func(c slacksim.Call) slacksim.Fault {
				if c.Method != "chat.postMessage" {
					return slacksim.Fault{}
				}
				items, _ := admin.Of(b).ListOutbox(s.Ctx)
				tamper(s, b, items[0].Key)
				return slacksim.RateLimit(time.Second)
			})
			_, err := b.Post(s.Ctx, withGrants(summary))
			require.ErrorContains(t, err, name)
			assert.Equal(t, 1, s.Calls("chat.postMessage"), "only the attempt that Slack put off")
		})
	}
}

func TestPostThatWasGivenUpDoesNotLandLater(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postAccess)
	s.Inject("chat.postMessage", 1, slacksim.RateLimit(time.Minute))
	b := s.Open(nil)
	ctx, cancel := context.WithCancel(s.Ctx)
	go func() {
		s.WaitUntil("it waits", func() bool {
			items, _ := admin.Of(b).ListOutbox(s.Ctx)
			return len(items) == 1 && items[0].Reason != ""
		})
		cancel()
	}()
	_, err := b.Post(ctx, withGrants(summary))
	require.ErrorContains(t, err, "will not be sent")
	items, err := admin.Of(b).ListOutbox(s.Ctx)
	require.NoError(t, err)
	assert.Empty(t, items)
}

func TestOwnerSeesAPostsTextBeforeItIsSent(t *testing.T) {
	s := newFixture(t)
	b := s.Open(nil, postern.WithEnv("SLACK_ALLOWED_CHANNEL_IDS="+ops))
	p := summary
	p.Ask = true
	for _, label := range []string{"Deny", "Allow"} {
		done := make(chan error)
		go func() { _, err := b.Post(s.Ctx, p); done <- err }()
		card, err := s.Wait(s.Ctx, s.DM(owner), "", slacksim.HasButton(label))
		require.NoError(t, err)
		assert.Contains(t, card.Body(), p.Text)
		assert.Contains(t, card.Body(), ops+" ops")
		require.NoError(t, s.WaitConnected(s.Ctx))
		s.ClickButton(card, owner, label)
		assert.Equal(t, label == "Allow", <-done == nil)
		s.WaitUntil("the socket is closed", func() bool { return s.Sockets() == 0 })
	}
	assert.Len(t, s.Thread(ops, ""), 1)
}

func TestCardWithoutAThreadReachesAllWhoMustDecide(t *testing.T) {
	for terms, people := range map[string][]string{
		`"approvers": 2`:                        {owner, posterntest.CoOwner},
		`"approveBy": ["` + member + `"]`:       {member},
		`"approvers": 2, "approveBy": ["S0ON"]`: {member, posterntest.CoOwner},
	} {
		t.Run(terms, func(t *testing.T) {
			s := newFixture(t)
			s.AddGroup("S0ON", member, posterntest.CoOwner)
			s.WriteAccess(postAccess + `, "policy": [{"id": "p", "effect": "require_approval", ` + terms + `, "match": {"tool": "post"}}]`)
			_, b, _ := s.runBot()
			done := make(chan error)
			go func() { _, err := b.Post(s.Ctx, postern.Post{Channel: ops, Text: "42", Ask: true}); done <- err }()
			for _, user := range people {
				card, err := s.Wait(s.Ctx, s.DM(user), "", slacksim.HasButton("Allow"))
				require.NoError(t, err)
				s.ClickButton(card, user, "Allow")
			}
			require.NoError(t, <-done)
			for _, user := range people {
				_, err := s.Wait(s.Ctx, s.DM(user), "", slacksim.Containing("post · Allowed by"))
				require.NoError(t, err)
			}
			assert.Equal(t, slices.Contains(people, owner), len(s.Thread(s.DM(owner), "")) > 0)
			assert.Len(t, s.Thread(ops, ""), 1)
		})
	}
}

func TestPostFailsAtOnceIfSlackRefusesItsCard(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postAccess)
	s.Inject("chat.postMessage", 2, slacksim.Refuse("messages_tab_disabled"))
	p := summary
	p.Ask = true
	_, err := s.Open(nil).Post(s.Ctx, p)
	require.ErrorIs(t, err, postern.ErrDenied)
	require.ErrorContains(t, err, "messages_tab_disabled")
	assert.Empty(t, s.Thread(ops, ""))
}

func TestPostThatNobodyMayApproveSaysHowToNameAnOwner(t *testing.T) {
	s := newFixture(t)
	p := summary
	p.Ask = true
	_, err := s.Open(nil, postern.WithAccess(&gate.Access{PostTo: []string{ops}}, nil)).Post(s.Ctx, p)
	require.ErrorIs(t, err, postern.ErrDenied)
	require.ErrorContains(t, err, "postern access allow")
}

func TestPostMarksTheTurnThatMadeIt(t *testing.T) {
	s := newFixture(t)
	s.WriteAccess(postAccess + `, "policy": [{"id": "p", "effect": "auto_approve", "match": {"tool": "post"}}]`)
	bridges := make(chan *postern.Bridge, 1)
	b, stop := s.Run(postern.AgentFunc(func(ctx context.Context, _ *postern.Turn) error {
		_, err := (<-bridges).Post(ctx, summary)
		assert.NoError(t, err)
		<-ctx.Done()
		return ctx.Err()
	}), asksFirst, noGrace)
	bridges <- b
	s.Ask(member, "go")
	s.WaitUntil("it is delivered", func() bool { return slices.Contains(s.getOutcomes(audit.Delivery), "delivered") })
	stop()
	assert.Equal(t, []string{"quarantined"}, s.getOutcomes(audit.TurnEnd))
}
