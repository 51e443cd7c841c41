package replies

import (
	"github.com/postern/postern/internal/executor"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

const (
	// maxReplyParts is the most messages that one reply takes. A longer reply is its first message and a file.
	maxReplyParts = 5
	// maxDraftBytes exceeds the text that maxReplyParts messages can hold.
	maxDraftBytes = 64 << 10
)

func newTextFile(markdown string) *slackio.Upload {
	return &slackio.Upload{Name: "full-reply.md", Data: []byte(markdown)}
}

// shouldAttachText reports whether a reply of partCount messages becomes a file.
// It stays messages if the app cannot upload, or if a rule restricts uploads.
func (s *Service) shouldAttachText(thread *executor.Thread, partCount int) bool {
	return partCount > maxReplyParts && s.Slack.HasScope("files:write") &&
		!s.Approvals.IsRestricted(thread, policy.Action{Tool: policy.ToolUpload, Partial: true})
}
