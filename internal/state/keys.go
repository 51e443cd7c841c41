package state

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The prefixes of keys in the outbox. A key is also sent in its message's metadata.
const (
	replyPrefix    = "say/"
	filePrefix     = "file/"
	progressPrefix = "progress/"
	approvalPrefix = "card/"
)

// NewUniqueKey returns prefix with a random suffix.
func NewUniqueKey(prefix string) string { return prefix + "/" + rand.Text()[:12] }

// TurnID returns the key in the inbox, and the id in the journal, of the message at ts.
func TurnID(channel, ts string) string { return channel + ":" + ts }

// ReplyKeyPrefix is the common prefix of a turn's text replies.
func ReplyKeyPrefix(turn string) string { return replyPrefix + turn + "/" }

// FileKeyPrefix is the common prefix of a turn's uploads.
func FileKeyPrefix(turn string) string { return filePrefix + turn + "/" }

// ReplyKey numbers a turn's replies, so that a second run replaces those of the first, in order.
func ReplyKey(turn string, generation, index int) string {
	return ReplyKeyPrefix(turn) + strconv.Itoa(generation) + "." + strconv.Itoa(index)
}

// FileKey identifies an upload by its content, since a file cannot be replaced.
func FileKey(turn, contentID string, occurrence int) string {
	return fmt.Sprint(FileKeyPrefix(turn), contentID, ".", occurrence)
}

// NewDetachedReplyKey returns the key of a reply that no running turn owns.
func NewDetachedReplyKey() string { return NewUniqueKey(replyPrefix + "later") }

// NewDetachedFileKey returns the key of an upload that no running turn owns.
func NewDetachedFileKey() string { return NewUniqueKey(filePrefix + "later") }

// IsReplyKey reports whether key belongs to a text reply of the agent.
func IsReplyKey(key string) bool { return strings.HasPrefix(key, replyPrefix) }

// IsAgentKey reports whether one of the bot's messages holds the agent's text.
// Cards and notices do not: they hold denial reasons and nonces, which the agent must not read.
func IsAgentKey(key string) bool {
	kind, _, _ := strings.Cut(key, "/")
	return slices.Contains([]string{"", "say", "file", "post", "pin"}, kind)
}

// BusyKey is the key of the reaction that shows that a turn is running.
func BusyKey(turn string) string { return "busy/" + turn }

// ProgressKey is the key of a turn's progress message.
func ProgressKey(turn string) string { return progressPrefix + turn }

// FailureNoticeKey is the key of the notice that a reply of a turn could not be sent.
func FailureNoticeKey(turn string) string { return "dead/" + turn }

// StopKey is the key in Handled that says that !stop was typed for a turn.
func StopKey(turn string) string { return "stop/" + turn }

// InclusionKey is the key in Handled that says that a person included one version of a hidden message.
func InclusionKey(channel, ts, editTS string) string {
	return "include/" + TurnID(channel, ts) + "@" + editTS
}

// CommandReplyKey is the key of the response to the chat command with that turn id.
func CommandReplyKey(turn string) string { return "verb/" + turn }

// ParseApprovalKey returns the code in a key from [ApprovalRequest.MessageKey].
func ParseApprovalKey(key string) (code string, ok bool) {
	rest, ok := strings.CutPrefix(key, approvalPrefix)
	code, _, _ = strings.Cut(rest, "/")
	return code, ok
}

// The side partitions of a conversation hold what has no position among its replies.
const (
	SideReactions = ":reactions"
	SideProgress  = ":progress"
	SideSession   = ":session"
)

// GetSidePartition returns the suffix that makes partition a side partition, or "".
func GetSidePartition(partition string) string {
	for _, side := range [...]string{SideReactions, SideProgress, SideSession} {
		if strings.HasSuffix(partition, side) {
			return side
		}
	}
	return ""
}

// SessionKey is the key of a thread's status in the agent interface.
func SessionKey(a Address) string { return "session/" + a.Partition() }

// IsProgressKey reports whether key came from ProgressKey.
func IsProgressKey(key string) bool { return strings.HasPrefix(key, progressPrefix) }

// IsFileKey reports whether key belongs to an upload of the agent.
func IsFileKey(key string) bool { return strings.HasPrefix(key, filePrefix) }

// ParsePartition returns the conversation of a partition of either queue.
func ParsePartition(partition string) Address {
	channel, rest, _ := strings.Cut(partition, ":")
	root, _, _ := strings.Cut(rest, ":")
	return Address{Channel: channel, Root: root}
}

// ParseSlackTS returns the time of a Slack timestamp, or the zero time for any other text.
func ParseSlackTS(ts string) time.Time {
	whole, fraction, _ := strings.Cut(ts, ".")
	seconds, secondsErr := strconv.ParseUint(whole, 10, 40)
	micros, microsErr := strconv.ParseUint(fraction, 10, 20)
	if secondsErr != nil || microsErr != nil || len(fraction) != 6 {
		return time.Time{}
	}
	return time.UnixMicro(int64(seconds*1e6 + micros))
}

// IsSlackTS reports whether text is a Slack timestamp.
func IsSlackTS(text string) bool { return !ParseSlackTS(text).IsZero() }

// FormatSlackTS is the inverse of ParseSlackTS.
func FormatSlackTS(t time.Time) string { return fmt.Sprintf("%d.%06d", t.Unix(), t.Nanosecond()/1000) }
