package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

var conversationLists = map[string]string{"channels.json": Public, "groups.json": Private, "dms.json": DM, "mpims.json": GroupDM}

var dayFilePattern = regexp.MustCompile(`^\d{4}-\d\d-\d\d`)

// Layout is an export's decoded lists and the locations of its message files.
type Layout struct {
	Conversations []Conversation
	Users         []User
	Teams         []string // the workspace's id, and its organisation's
	Days          []Day    // sorted by date, so that document order approximates time order
	Misplaced     []string // files named like days, outside any conversation's directory
	Skipped       []string // descriptions of the other JSON files that are not read
	IsSync        bool
	LastDate      string // of the latest file that is named for a day, as YYYY-MM-DD
}

// Day is a file of message records, usually those of one day.
type Day struct {
	*File
	ConversationID string // empty if no list names the directory
}

// Conversation is an element of channels.json, groups.json, dms.json or mpims.json.
type Conversation struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	Previous []string `json:"previous_names"`
	Members  []string `json:"members"`
	Private  bool     `json:"is_private"`
	IM       bool     `json:"is_im"`
	MPIM     bool     `json:"is_mpim"`
	External bool     `json:"is_ext_shared"`
	General  bool     `json:"is_general"`
	Kind     string   `json:"-"`
	Home     string   `json:"-"`
}

// User is an element of users.json.
type User struct {
	ID            string `json:"id"`
	Team          string `json:"team_id"`
	Name          string `json:"name"`
	Real          string `json:"real_name"`
	Deleted       bool   `json:"deleted"`
	Bot           bool   `json:"is_bot"`
	Guest         bool   `json:"is_restricted"`
	SingleChannel bool   `json:"is_ultra_restricted"`
	External      bool   `json:"is_stranger"`
	Profile       struct {
		Display string `json:"display_name"`
		Real    string `json:"real_name"`
	} `json:"profile"`
	Enterprise struct {
		ID string `json:"enterprise_id"`
	} `json:"enterprise_user"`
	Home string `json:"-"`
}

// findWorkspaceDirs maps each directory that contains a conversation list to its home: "." for the export's
// root, or the workspace name for a directory under teams/.
func (e *Reader) findWorkspaceDirs() (homes map[string]string, root string, err error) {
	homes = map[string]string{}
	roots := map[string]bool{}
	for _, m := range e.Files {
		dir := path.Dir(m.Path)
		if _, ok := conversationLists[strings.ToLower(path.Base(m.Path))]; !ok {
			continue
		}
		root, homes[dir] = dir, "."
		if above := path.Dir(dir); path.Base(above) == "teams" {
			root, homes[dir] = path.Dir(above), path.Base(dir)
		}
		roots[root] = true
	}
	switch len(roots) {
	case 0:
		return nil, "", errors.New("it has no channels.json, so it is not a Slack export in JSON format")
	case 1:
		homes[root] = "."
		return homes, root, nil
	}
	return nil, "", fmt.Errorf("it holds several export roots (%s); give each export by itself", strings.Join(slices.Sorted(maps.Keys(roots)), ", "))
}

func readList(m *File, into any) error {
	c, err := new(FileReader).Read(m, nil)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(c.Data, into, Lenient); err != nil {
		return fmt.Errorf("%s is not a list as Slack writes it: %s", m.Path, Redact(err.Error()))
	}
	return nil
}

// dropUploads removes from Files the uploads that slackdump stores in a conversation's attachments directory.
func (e *Reader) dropUploads() {
	listing := map[string]bool{}
	for _, m := range e.Files {
		if strings.EqualFold(path.Base(m.Path), "channels.json") {
			listing[path.Dir(m.Path)] = true
		}
	}
	e.Files = slices.DeleteFunc(e.Files, func(m *File) bool {
		dir := path.Dir(m.Path)
		isUpload := path.Base(dir) == "attachments" && !listing[path.Dir(dir)] && listing[path.Dir(path.Dir(dir))]
		if isUpload {
			e.ignored = append(e.ignored, m.Path)
		}
		return isUpload
	})
}

// ReadLayout decodes the export's lists and assigns each message file to a conversation.
func (e *Reader) ReadLayout(ctx context.Context) (*Layout, error) {
	if err := e.restoreListing(ctx); err != nil {
		return nil, err
	}
	e.dropUploads()
	homes, root, err := e.findWorkspaceDirs()
	if err != nil {
		return nil, err
	}
	l := &Layout{IsSync: e.Kind == SyncKind}
	directoryIDs := map[string]string{} // to conversation id; empty if ambiguous
	for _, m := range e.Files {
		dir, base := path.Dir(m.Path), strings.ToLower(path.Base(m.Path))
		home, ok := homes[dir]
		if kind, lists := conversationLists[base]; ok && lists {
			var entries []Conversation
			if err := readList(m, &entries); err != nil {
				return nil, err
			}
			for i, c := range entries {
				if c.ID = strings.TrimSpace(c.ID); c.ID == "" {
					return nil, fmt.Errorf("%s: conversation %d has no id", m.Path, i+1)
				}
				c.Name, c.Kind, c.Home = norm.NFC.String(strings.TrimSpace(c.Name)), kind, home
				l.Conversations = append(l.Conversations, c)
				// The last is the name after Windows unpacked Slack's unflagged UTF-8.
				misdecoded, _ := charmap.CodePage437.NewDecoder().String(c.Name)
				for _, name := range []string{c.ID, c.Name, misdecoded} {
					for _, key := range []string{dir + "/" + name, dir + "//" + strings.ToLower(name)} {
						if other, exists := directoryIDs[key]; exists && other != c.ID {
							directoryIDs[key] = ""
						} else {
							directoryIDs[key] = c.ID
						}
					}
				}
			}
		} else if ok && (base == "users.json" || base == "org_users.json") {
			var entries []User
			if err := readList(m, &entries); err != nil {
				return nil, err
			}
			for i := range entries {
				if base == "users.json" && (dir != root || len(homes) == 1) {
					entries[i].Home = home
				}
			}
			l.Users = append(l.Users, entries...)
		}
	}
	e.assignFiles(l, homes, root, directoryIDs)
	l.findTeams()
	return l, nil
}

// findTeams sets Teams from the most frequent team id, and marks the users of other teams as external.
func (l *Layout) findTeams() {
	mostFrequent := func(id func(*User) string) (best string) {
		counts := map[string]int{}
		for i := range l.Users {
			if v := id(&l.Users[i]); v != "" && !l.Users[i].External {
				if counts[v]++; counts[v] > counts[best] {
					best = v
				}
			}
		}
		return best
	}
	team := mostFrequent(func(u *User) string { return u.Team })
	org := mostFrequent(func(u *User) string {
		if u.Team != team {
			return ""
		}
		return u.Enterprise.ID
	})
	l.Teams = Distinct(team, org)
	for i := range l.Users {
		if u := &l.Users[i]; u.Team != "" && u.Team != team && (org == "" || u.Enterprise.ID != org) && u.Home == "." {
			u.External = true
		}
	}
}

// Distinct returns the non-empty values without duplicates, in order.
func Distinct(values ...string) []string {
	out := []string{}
	for _, v := range values {
		if v != "" && !slices.Contains(out, v) {
			out = append(out, v)
		}
	}
	return out
}

// The kinds of conversation. They are the values of archive.Kind.
const (
	Public  = "public"
	Private = "private"
	DM      = "dm"
	GroupDM = "group_dm"
)

// assignFiles adds each JSON file that is not a list to l.Days, l.Misplaced or l.Skipped.
func (e *Reader) assignFiles(l *Layout, homes map[string]string, root string, directoryIDs map[string]string) {
	skipped := slices.Clone(e.ignored)
	for _, m := range e.Files {
		dir, base := path.Dir(m.Path), strings.ToLower(path.Base(m.Path))
		parent, name := path.Dir(dir), path.Base(dir)
		_, isInRoot := homes[dir]
		home, isInConversation := homes[parent]
		isInConversation = isInConversation && !isInRoot
		id, isDated := cmp.Or(directoryIDs[parent+"/"+name], directoryIDs[parent+"//"+strings.ToLower(name)]), dayFilePattern.MatchString(base)
		switch {
		case isInRoot && (conversationLists[base] != "" || base == "users.json" || base == "org_users.json"):
		case !isInConversation && isDated:
			l.Misplaced = append(l.Misplaced, m.Path)
		case !isInConversation || isConversationMetadata(base) || id == "" && !isDated && !e.IncludesUnlisted:
			skipped = append(skipped, m.Path)
		default:
			if id == "" && e.IncludesUnlisted {
				// The prefix keeps the id distinct from Slack's, so it cannot take over a listed conversation.
				id = "unlisted:" + strings.TrimPrefix(home+":", ".:") + name
				directoryIDs[parent+"/"+name] = id
				l.Conversations = append(l.Conversations, Conversation{ID: id, Name: name, Kind: Private, Home: home})
			}
			l.Days, l.LastDate = append(l.Days, Day{m, id}), max(l.LastDate, dayFilePattern.FindString(base))
		}
	}
	l.Skipped = describeSkipped(skipped, root)
	date := func(d Day) string {
		base := path.Base(d.Path)
		return base[:min(len(base), len(time.DateOnly))]
	}
	slices.SortFunc(l.Days, func(a, b Day) int { return cmp.Or(strings.Compare(date(a), date(b)), strings.Compare(a.Path, b.Path)) })
}
