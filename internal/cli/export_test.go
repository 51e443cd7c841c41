package cli

var (
	NewRootCommand   = newRootCommand
	NewArchiveSearch = newArchiveSearch
)
