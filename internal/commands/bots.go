package commands

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/audit"
	"github.com/postern/postern/internal/format"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/internal/txn"
)

var botArgsPattern = regexp.MustCompile(`^<?@?([UWBA][A-Z0-9]{2,})>?(?:\s+(\S+))?$`)

func (s *Service) listBots(u *txn.UnitOfWork, call state.CommandCall) string {
	channel, _ := s.Rules.Cached().Channel(call.Address.Channel)
	var lines []string
	for _, id := range slices.Concat(channel.AllowBotIDs, channel.AlertSources) {
		if state.IsMuted(u.Tx, gate.Message{Channel: call.Address.Channel, User: id, Bot: id}) {
			id += " (muted)"
		} else if slices.Contains(channel.AlertSources, id) {
			id += " (alerts)"
		}
		lines = append(lines, id)
	}
	return joinLines(lines, "No bot may speak to me here.")
}

func (s *Service) showRateLimits(u *txn.UnitOfWork, call state.CommandCall) string {
	channel, _ := s.Rules.Cached().Channel(call.Address.Channel)
	traffic, _ := state.BotTraffic.Get(u.Tx, call.Address.Channel)
	formatUsage := func(label, bot string, configured *gate.Limit, defaultCount int) string {
		limit, usedCount := *cmp.Or(configured, &gate.Limit{Count: defaultCount, WindowMs: time.Minute.Milliseconds()}), 0
		if limit.Count == 0 || limit.WindowMs == 0 {
			return label + ": no limit"
		}
		for _, m := range traffic.Recent {
			if (bot == "" || m.Bot == bot) && u.Now().UnixMilli()-m.At < limit.WindowMs {
				usedCount++
			}
		}
		return fmt.Sprintf("%s: %d of %d messages in %s", label, usedCount, limit.Count, format.Duration(time.Duration(limit.WindowMs)*time.Millisecond))
	}
	lines := []string{formatUsage("All bots", "", channel.ChannelCircuitBreaker, 40)}
	for _, id := range channel.AllowBotIDs {
		lines = append(lines, formatUsage(id, id, channel.PeerBotRateLimit, 10))
	}
	return joinLines(lines, "")
}

func muteBot(u *txn.UnitOfWork, call state.CommandCall) string {
	const usage = "Say !mute @bot, or !mute @bot 30m."
	args := botArgsPattern.FindStringSubmatch(call.Args)
	if args == nil {
		return usage
	}
	ttl, err := time.ParseDuration(cmp.Or(args[2], "0"))
	if err != nil || ttl < 0 {
		return usage
	}
	var expiresAt time.Time
	if ttl > 0 {
		expiresAt = u.Now().Add(ttl)
	}
	state.Mutes.Set(u.Tx, call.Address.Channel+"/"+args[1], expiresAt, ttl)
	u.Record(txn.NewEntry(audit.Config, call.Address, audit.Data{Name: args[1], Outcome: "muted"}))
	return listMutes(u, call)
}

func unmuteBot(u *txn.UnitOfWork, call state.CommandCall) string {
	args := botArgsPattern.FindStringSubmatch(call.Args)
	if args == nil {
		return "Say !unmute @bot."
	}
	state.Mutes.Delete(u.Tx, call.Address.Channel+"/"+args[1])
	u.Record(txn.NewEntry(audit.Config, call.Address, audit.Data{Name: args[1], Outcome: "unmuted"}))
	return listMutes(u, call)
}

func listMutes(u *txn.UnitOfWork, call state.CommandCall) string {
	var lines []string
	prefix := call.Address.Channel + "/"
	for _, record := range state.Mutes.List(u.Tx, prefix) {
		duration := "until !unmute"
		if !record.Value.IsZero() {
			duration = "for another " + format.Duration(record.Value.Sub(u.Now()))
		}
		lines = append(lines, strings.TrimPrefix(record.Key, prefix)+" is muted here "+duration+".")
	}
	return joinLines(lines, "No bot is muted here.")
}
