package acpchan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/coder/acp-go-sdk"

	"github.com/postern/postern/policy"
)

const maxCallbackFile = 4 << 20

func (a *Agent) registerCallbacks() {
	if a.cfg.Files {
		a.methods[acp.ClientMethodFsReadTextFile] = newMethodHandler((*turn).readFile)
		a.methods[acp.ClientMethodFsWriteTextFile] = newMethodHandler((*turn).writeFile)
	}
	if !a.cfg.Terminals {
		return
	}
	a.methods[acp.ClientMethodTerminalCreate] = newMethodHandler((*turn).createTerminal)
	a.methods[acp.ClientMethodTerminalOutput] = newTerminalHandler((*terminal).getOutput)
	a.methods[acp.ClientMethodTerminalWaitForExit] = newTerminalHandler((*terminal).waitForExit)
	a.methods[acp.ClientMethodTerminalKill] = newTerminalHandler((*terminal).killProcess)
	a.methods[acp.ClientMethodTerminalRelease] = newTerminalHandler((*terminal).releaseResources)
}

func (t *turn) listRoots() []string { return append([]string{t.getWorkspace()}, t.agent.cfg.Roots...) }

// makeRelative returns path relative to dir, and whether it is inside dir.
func makeRelative(directory, path string) (string, bool) {
	rel, err := filepath.Rel(directory, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// findRoot returns the root that contains path, and path relative to that root.
func (t *turn) findRoot(path string) (root, rel string, err error) {
	if !filepath.IsAbs(path) {
		return "", "", errors.New("the path must be absolute")
	}
	if t.isInHome(path) {
		return "", "", errors.New("that is in Postern's home")
	}
	for _, root := range t.listRoots() {
		if rel, ok := makeRelative(root, path); ok {
			return root, rel, nil
		}
	}
	return "", "", errors.New("the path is outside the workspace")
}

// isInHome reports whether path resolves into Postern's home, which a root may contain.
func (t *turn) isInHome(path string) bool {
	home, err := os.Stat(t.agent.bridge.Home())
	if err != nil {
		return true
	}
	for path = filepath.Clean(path); ; path = filepath.Dir(path) {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			path = real
		} else if _, err := os.Readlink(path); err == nil {
			return true // a dangling symlink could create a file anywhere in the root
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, home) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}

// authorizeCallback authorizes action, and marks the open tool calls that announced it as having requested
// permission.
func (t *turn) authorizeCallback(ctx context.Context, action policy.Action, announces func(policy.Action) bool) error {
	t.mu.Lock()
	for _, c := range t.progress.calls {
		if !c.finished && !c.permissionRequested && announces(c.buildAction(t.dir)) {
			c.permissionRequested = true
		}
	}
	t.mu.Unlock()
	return t.authorizeAction(ctx, action)
}

type fileRequest struct {
	Path, Content string
	Line, Limit   int
}

// useFile opens a regular file in the workspace for use, once the policy allows it.
func (t *turn) useFile(ctx context.Context, action policy.Action, flag int, use func(*os.File) error) (err error) {
	path, _ := action.Args["file_path"].(string)
	if _, _, err := t.findRoot(path); err != nil {
		return err
	}
	tools := []string{policy.ToolRead}
	if action.Tool == policy.ToolWrite {
		tools = []string{policy.ToolWrite, "Edit"}
	}
	if err := t.authorizeCallback(ctx, action, func(a policy.Action) bool { return a.Args["file_path"] == path && slices.Contains(tools, a.Tool) }); err != nil {
		return err
	}
	defer func() { t.Report(action, formatOutcome(err == nil)) }()
	directory, rel, err := t.findRoot(path) // again, since links may have changed during the wait
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer root.Close()
	if flag&os.O_CREATE != 0 {
		if err := root.MkdirAll(filepath.Dir(rel), 0o777); err != nil {
			return err
		}
	}
	file, err := root.OpenFile(rel, flag|syscall.O_NONBLOCK, 0o666) // opening a FIFO must not block the turn
	if errors.Is(err, fs.ErrNotExist) {
		return acp.NewRequestError(-32002, "Resource not found", nil)
	} else if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return errors.New("that is not a regular file")
	}
	return use(file)
}

func formatOutcome(ok bool) string {
	if ok {
		return "completed"
	}
	return "failed"
}

func (t *turn) readFile(ctx context.Context, req fileRequest) (any, error) {
	var content strings.Builder
	err := t.useFile(ctx, policy.Action{Tool: policy.ToolRead, Args: object{"file_path": req.Path}, Dir: t.dir}, os.O_RDONLY, func(file *os.File) error {
		data, err := io.ReadAll(io.LimitReader(file, maxCallbackFile+1))
		if err == nil && (len(data) > maxCallbackFile || !utf8.Valid(data)) {
			return fmt.Errorf("only UTF-8 text of at most %d MiB can be read", maxCallbackFile>>20)
		}
		n, first := 0, max(req.Line, 1)
		for line := range strings.Lines(string(data)) {
			if n++; n >= first && (req.Limit <= 0 || n-first < req.Limit) {
				content.WriteString(line)
			}
		}
		return err
	})
	return object{"content": content.String()}, err
}

func (t *turn) writeFile(ctx context.Context, req fileRequest) (any, error) {
	if len(req.Content) > maxCallbackFile {
		return nil, fmt.Errorf("at most %d MiB can be written", maxCallbackFile>>20)
	}
	action := policy.Action{Tool: policy.ToolWrite, Args: object{"file_path": req.Path, "content": req.Content}, Dir: t.dir}
	return object{}, t.useFile(ctx, action, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, func(file *os.File) error {
		_, err := file.WriteString(req.Content)
		return err
	})
}
