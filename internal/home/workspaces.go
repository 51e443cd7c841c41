package home

import "path/filepath"

const (
	// Workspaces is the directory of the workspaces' records and snapshots.
	Workspaces = "workspaces"
	// WorkspaceRootVariable overrides the result of [Dir.GetWorkspaceRoot].
	WorkspaceRootVariable = "POSTERN_WORKSPACES"
)

// GetWorkspaceRoot returns the directory of the threads' private clones, which is beside the home by default.
func (d Dir) GetWorkspaceRoot() string {
	if path := Expand(d.Getenv(WorkspaceRootVariable)); filepath.IsAbs(path) {
		return filepath.Clean(path)
	} else if path != "" {
		return d.Path(path)
	}
	return d.root + "-workspaces"
}
