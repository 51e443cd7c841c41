package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/setup"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

const slackTimeout = 2 * time.Minute

func (e *checker) checkSlack(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, slackTimeout)
	defer cancel()
	client, id, err := setup.Connect(ctx, e.dir, e.dir.Getenv(setup.BotToken), e.dir.Getenv(setup.AppToken))
	if !e.addResult("tokens", fmt.Sprintf("@%s in %s", id.Name, id.URL), err) {
		return
	}
	defer client.Close()
	access, p, err := setup.Rules(e.dir)
	if err != nil { // the home's checks report it
		access = new(gate.Access)
	}
	features := append([]string{setup.DMs}, e.checkChannels(ctx, client, access, id.Name)...)
	if slices.ContainsFunc(p.Rules(), func(r policy.Rule) bool {
		return slices.ContainsFunc(r.ApproveBy, func(who string) bool { return strings.HasPrefix(who, "S") })
	}) {
		features = append(features, "usergroups")
	}
	e.checkScopes(id.Scopes, features)
	e.checkSockets(ctx, client)
}

// checkChannels checks each listed channel, and returns the features that they need.
func (e *checker) checkChannels(ctx context.Context, client *slackio.Client, access *gate.Access, bot string) (features []string) {
	listed, _ := gate.ParseChannels(e.dir.Getenv("SLACK_ALLOWED_CHANNEL_IDS")) // a home with a bad list does not open
	ids := slices.Concat(slices.Collect(maps.Keys(access.Channels)), access.PostTo, listed)
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		channel, err := client.Channel(ctx, id)
		settings, optedIn := access.Channel(id)
		switch {
		case err != nil:
		case !channel.Member:
			err = fmt.Errorf("the bot is not in #%s; say there: /invite @%s", channel.Name, bot)
		case optedIn && channel.Shared && !settings.AllowShared:
			err = fmt.Errorf(`#%s is shared with another organisation, so it is closed; set "allowShared" for it in access.json`, channel.Name)
		}
		e.addResult("channel "+id, "the bot is in #"+channel.Name, err)
		switch {
		case !optedIn || channel.ID == "" || channel.DM:
		case strings.HasPrefix(channel.Name, "mpdm-"):
			features = append(features, "group-dms")
		case channel.Private:
			features = append(features, "private")
		default:
			features = append(features, "channels")
		}
	}
	return features
}

func (e *checker) checkScopes(granted, inUse []string) {
	if granted == nil {
		e.addCheck("scopes", Warn, "Slack did not say which scopes the token has", "let your proxy pass on the header X-OAuth-Scopes")
		return
	}
	var working []string
	for _, f := range setup.Features() {
		lacking := strings.Join(setup.FindMissingScopes(granted, f.Scopes), ", ")
		detail, remediation := fmt.Sprintf("the app lacks %s, for %s", lacking, f.Help), "run: postern setup --features "+f.Name
		switch {
		case lacking == "":
			working = append(working, f.Name)
		case slices.Contains(inUse, f.Name):
			e.addCheck("scopes", Fail, detail, remediation)
		case f.Name == "files":
			e.addCheck("scopes", Warn, detail, remediation)
		}
	}
	if len(working) > 0 {
		e.addResult("scopes", "enough for "+strings.Join(working, ", "), nil)
	}
}

func (e *checker) checkSockets(ctx context.Context, client *slackio.Client) {
	if e.b == nil {
		return
	}
	status, err := e.b.Status(ctx)
	if err == nil && status.Approvals > 0 && status.Processes > 0 {
		e.addCheck("sockets", Warn, "not counted, since the count could swallow a click on an open card", "run this again once the cards are answered")
		return
	}
	open := 0
	if err == nil {
		open, err = client.CountSockets(ctx)
	}
	staleCount := 0
	if err == nil {
		staleCount, err = admin.Of(e.b).CountStaleSockets(ctx)
	}
	if extra := open - status.Processes; err == nil && extra > 0 && extra <= staleCount {
		e.addCheck("sockets", Warn, fmt.Sprintf("%d stale socket(s) of a Postern process that was killed or is frozen; catch-up finds the messages that they swallow", extra),
			"end any frozen process, and run this again in two minutes")
		return
	}
	if others := open - status.Processes - staleCount; err == nil && others > 0 {
		err = fmt.Errorf("%d socket(s) on this app token belong to another program, which takes a share of the messages; stop it, or give it a Slack app of its own", others)
	}
	e.addResult("sockets", "no other program uses the app token", err)
}
