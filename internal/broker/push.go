package broker

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/postern/postern/internal/approvals"
	"github.com/postern/postern/internal/gitconfig"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/internal/state"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/slackio"
)

const maxListedCommits = 50

// A push is the first `git push` of a command line.
type push struct {
	dir             string
	flags, operands []string
	// isUncertain means that an earlier command or an unknown option may change what is pushed.
	isUncertain bool
}

var plainPushFlags = strings.Fields("-u --set-upstream -f --force --force-with-lease -q --quiet -v --verbose --no-verify --atomic -d --delete --all --tags --mirror")

// parsePush returns nil if line, which runs in dir, has no `git push`.
func parsePush(line, dir string) *push {
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return nil
	}
	var found *push
	isUncertain := false
	changeDir := func(path string) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		dir = path
	}
	for node := range syntax.Preorder(file) {
		statement, ok := node.(*syntax.Stmt)
		if !ok {
			continue
		}
		words := listWords(statement)
		index := slices.Index(words, "push")
		switch isPush := index > 0 && words[0] == "git"; {
		case len(words) == 0:
		case found != nil:
			found.isUncertain = found.isUncertain || isPush
		case len(words) == 2 && words[0] == "cd":
			changeDir(words[1])
		case !isPush || index > 1 && !strings.HasPrefix(words[1], "-"):
			isUncertain = true
		default:
			if index == 3 && words[1] == "-C" {
				changeDir(words[2])
			} else if index > 1 {
				isUncertain = true
			}
			found = &push{dir: dir, isUncertain: isUncertain || slices.Contains(words, "") || len(statement.Cmd.(*syntax.CallExpr).Assigns) > 0}
			for _, word := range words[index+1:] {
				if strings.HasPrefix(word, "-") {
					found.flags, found.isUncertain = append(found.flags, word), found.isUncertain || !slices.Contains(plainPushFlags, word)
				} else {
					found.operands = append(found.operands, word)
				}
			}
		}
	}
	return found
}

// listRevisions returns the arguments of `git log` that select what p sends.
func (p *push) listRevisions() (revisions []string) {
	for _, flag := range p.flags {
		if flag == "-d" || flag == "--delete" {
			return nil
		} else if selector := map[string]string{"--all": "--branches", "--tags": "--tags", "--mirror": "--all"}[flag]; selector != "" {
			revisions = append(revisions, selector)
		}
	}
	if len(p.operands) < 2 && revisions == nil {
		return []string{"HEAD"}
	}
	for _, refspec := range p.operands[min(1, len(p.operands)):] {
		if source, _, _ := strings.Cut(strings.TrimPrefix(refspec, "+"), ":"); source != "" && !strings.HasPrefix(source, "-") {
			revisions = append(revisions, source)
		}
	}
	return revisions
}

// previewPush lists the remote and the commits of action, if that is a push. Git runs in the sandbox unless b is nil.
func (b *Broker) previewPush(ctx context.Context, action policy.Action) (preview approvals.Preview) {
	line, _ := action.Args["command"].(string)
	p := parsePush(line, action.Dir)
	if p == nil || action.Dir == "" {
		return preview
	}
	addField := func(label, value string) {
		preview.Fields = append(preview.Fields, slackio.CardField{Label: label, Value: value})
	}
	root := secretfiles.FindRepositoryRoot(resolvePath(action.Dir))
	if root == "" || !secretfiles.IsWithin(resolvePath(p.dir), root) { // the card must not show another repository's history
		addField("Caution", "the commits of this push cannot be listed")
		return preview
	}
	git := secretfiles.RunGit
	if b != nil {
		git = b.runGit
	}
	readOutput := func(args ...string) string {
		output, _ := git(ctx, p.dir, append([]string{"--no-replace-objects", "-c", "log.showSignature=false"}, args...)...) // a failure has no output
		return strings.TrimSpace(string(output))
	}
	config := gitconfig.Parse(readOutput(gitconfig.ListArgs...))
	if b != nil && action.Elevated {
		if clone := b.findClone(secretfiles.FindRepositoryRoot(resolvePath(p.dir))); clone != nil {
			config, _, _ = b.buildCloneConfig(ctx, clone, config) // after an error the command does not run
		}
	}
	listValues := func(key string) (values []string) {
		for _, entry := range slices.Backward(config) {
			if entry.Key == key {
				values = append(values, entry.Value)
			}
		}
		return values
	}
	branch := readOutput("branch", "--show-current")
	remote := slices.Concat(p.operands, listValues("branch."+branch+".pushremote"), listValues("remote.pushdefault"), listValues("branch."+branch+".remote"), []string{"origin"})[0]
	urls := cmp.Or(strings.Join(listValues("remote."+remote+".pushurl"), " "), strings.Join(listValues("remote."+remote+".url"), " "))
	addField("Remote", strings.TrimSpace(remote+" "+urlUserInfo.ReplaceAllString(urls, "://")))
	var tips string
	if revisions := p.listRevisions(); revisions != nil {
		tips = readOutput(slices.Concat([]string{"log", "--no-walk", "--format=%H"}, revisions, []string{"--"})...)
		commits := readOutput(slices.Concat([]string{"log", "--format=%h %<(80,trunc)%s", fmt.Sprint("--max-count=", maxListedCommits+1)}, revisions, []string{"--not", "--remotes=" + remote, "--"})...)
		lines := strings.Split(cmp.Or(commits, "none found"), "\n")
		for i := range lines {
			if lines[i] = strings.TrimSpace(lines[i]); i == maxListedCommits {
				lines[i] = "… and earlier commits"
			}
		}
		preview.Details = "Commits that " + remote + " lacked at the last fetch:\n" + strings.Join(lines, "\n")
		p.isUncertain = p.isUncertain || tips == ""
	}
	if p.isUncertain {
		addField("Caution", "this command can push other commits than those listed")
	}
	preview.StateDigest = state.Digest([]byte(strings.Join([]string{remote, urls, branch, tips}, "\n")))
	return preview
}

var urlUserInfo = regexp.MustCompile(`://[^/@\s]*@`)
