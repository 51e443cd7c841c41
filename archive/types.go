package archive

import (
	"github.com/postern/postern/archive/internal/catalog"
	"github.com/postern/postern/archive/internal/export"
)

// A Kind is a kind of conversation.
type Kind string

// The kinds of conversation. Every kind except Public requires Audience.Private.
const (
	Public  Kind = "public"
	Private Kind = "private"
	DM      Kind = "dm"
	GroupDM Kind = "group_dm"
)

// An Export is one of a generation's sources. It has the Name, the Kind ("zip", "folder" or "sync"), the SHA256,
// and IncludesUnlisted, which means that its unlisted directories were ingested as private conversations.
type Export = export.Info

// Counts are record totals: Exports, Files (day files), Observations (valid records, in every export that holds
// them), Messages (including deleted ones), Rejected, Conflicts (messages whose observations differ), Deleted and
// MissingThreadParents. Each record read is counted in Observations or in Rejected.
type Counts = catalog.Counts

func isSync(e Export) bool { return e.Kind == export.SyncKind }
