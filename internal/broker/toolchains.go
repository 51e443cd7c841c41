package broker

import (
	"cmp"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/gate"
	"github.com/postern/postern/internal/secretfiles"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/sandbox"

	"github.com/postern/postern/internal/home"
)

var (
	// prefixMarkers are the entries by which the parent of a bin directory is an installation.
	prefixMarkers = []string{"lib", "libexec", "versions", "installs", "tools", "pkg/tool"}
	// homeToolchains are parts of installations that PATH does not lead to.
	homeToolchains = []string{".rustup", ".local/lib", ".local/share/uv/python", ".local/share/mise/installs", ".config/mise/config.toml", ".tool-versions", ".config/git/ignore"}
	// pathVariables name files and directories that toolchains read.
	pathVariables = []string{"GOROOT", "RUSTUP_HOME", "JAVA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"}
	systemDirs    = []string{"/usr", "/bin", "/sbin", "/opt", "/nix/store"}
)

// findToolchains returns the Read and Hide lists that make installed programs work.
func (b *Broker) findToolchains() (p sandbox.Profile) {
	// A command can change what is in a workspace, including where its links lead.
	excluded := b.home.ListPrivatePaths()
	for _, dir := range b.opts.Workspaces {
		if !b.containsUserHome(dir) {
			excluded = append(excluded, dir, resolvePath(dir))
		}
	}
	add := func(path string) bool {
		if !filepath.IsAbs(path) || isWithinAny(path, excluded) || isWithinAny(resolvePath(path), excluded) || b.containsUserHome(path) || !home.PathExists(path) {
			return false
		}
		if !slices.Contains(p.Read, path) {
			p.Read = append(p.Read, path)
		}
		return true
	}
	addPrefix := func(binDir string) {
		prefix := filepath.Dir(binDir)
		if before, _, ok := strings.Cut(binDir+"/", "/node_modules/"); ok {
			add(before + "/node_modules")
		} else if slices.Contains([]string{"bin", "shims"}, filepath.Base(binDir)) && prefix != filepath.Join(b.userHome, ".local") && !slices.Contains(p.Read, prefix) &&
			slices.ContainsFunc(prefixMarkers, func(name string) bool { return home.PathExists(filepath.Join(prefix, name)) }) && add(prefix) {
			p.Hide = append(p.Hide, filepath.Join(prefix, ".git", "config"))
			entries, _ := os.ReadDir(prefix) // a prefix that cannot be listed is not read either
			for _, entry := range entries {
				if policy.IsCredentialName(entry.Name()) {
					p.Hide = append(p.Hide, filepath.Join(prefix, entry.Name()))
				}
			}
		}
	}
	addProgram := func(path string) {
		if target := resolvePath(path); !isWithinAny(path, excluded) && (!isWithinAny(path, systemDirs) || !isWithinAny(target, systemDirs)) {
			addPrefix(filepath.Dir(target))
			if !isWithinAny(target, p.Read) || !isWithinAny(path, p.Read) {
				add(path)
			}
		}
	}
	for _, dir := range filepath.SplitList(getEnv(b.opts.Env, "PATH")) {
		if dir = filepath.Clean(dir); isWithinAny(dir, systemDirs) && dir != "/usr/local/bin" || !add(dir) {
			continue
		}
		addPrefix(dir)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type()&os.ModeSymlink != 0 {
				addProgram(filepath.Join(dir, entry.Name()))
			}
		}
	}
	for _, argv := range b.opts.Programs {
		for i, word := range argv {
			if i == 0 {
				word, _ = exec.LookPath(word) // starting the program reports a missing one
			}
			if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() && filepath.IsAbs(word) {
				addProgram(word)
			}
		}
	}
	for _, name := range homeToolchains {
		add(filepath.Join(b.userHome, name))
	}
	for _, name := range pathVariables {
		add(getEnv(b.opts.Env, name))
	}
	add(b.findGoDownloads())
	return p
}

func (b *Broker) containsUserHome(dir string) bool {
	return secretfiles.IsWithin(b.userHome, resolvePath(dir))
}

// getGoEnv returns a setting of the go command, from the environment or the file of `go env -w`.
func (b *Broker) getGoEnv(name string) string {
	path := cmp.Or(getEnv(b.opts.Env, "GOENV"), expandAgentPath("$XDG_CONFIG_HOME/go/env", b.opts.Env))
	data, _ := os.ReadFile(path) // most users have none
	return cmp.Or(getEnv(b.opts.Env, name), getEnv(strings.Split(string(data), "\n"), name))
}

// findGoDownloads returns the part of the user's module cache that can serve as a module proxy.
func (b *Broker) findGoDownloads() string {
	goPath, _, _ := strings.Cut(cmp.Or(b.getGoEnv("GOPATH"), filepath.Join(b.userHome, "go")), ":")
	return filepath.Join(cmp.Or(b.getGoEnv("GOMODCACHE"), filepath.Join(goPath, "pkg", "mod")), "cache", "download")
}

var (
	// agentVariable matches the variables that configure an agent or hold its API key.
	agentVariable = regexp.MustCompile(`^(ANTHROPIC|CLAUDE|OPENCODE|OPENAI|CODEX|GEMINI)_|_API_KEY$|^AWS_BEARER_TOKEN_BEDROCK$`)
	// sessionVariable matches those that name sockets and directories that no sandbox has.
	sessionVariable = regexp.MustCompile(`^(DBUS_SESSION_BUS_ADDRESS|DISPLAY|WAYLAND_DISPLAY|TMUX|XDG_RUNTIME_DIR|TMPDIR|BASH_ENV|ENV|OLDPWD)$`)
	// credentialVariable and connectionVariable match those that only an elevated command gets.
	credentialVariable = regexp.MustCompile(`(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTH|_PASS|_PAT)(_|$)`)
	connectionVariable = regexp.MustCompile(`(?i)^(https?|all|no)_proxy$|^GIT_CONFIG_`)
	urlPassword        = regexp.MustCompile(`://[^/@\s]*:[^/@\s]*@`)
)

// IsCredential reports whether a variable's name or value shows that it holds a credential. The settings of a proxy
// and of Git are not counted.
func IsCredential(name, value string) bool {
	_, tokenNames := gate.NewFirewall().Redact(value)
	return !connectionVariable.MatchString(name) && (credentialVariable.MatchString(name) || urlPassword.MatchString(value) || len(tokenNames) > 0)
}

// filterEnv returns the agent's environment without the variables for which drop is true.
func (b *Broker) filterEnv(drop func(name, value string) bool) []string {
	usesPostgres := b.home.Getenv("POSTERN_DATABASE_URL") != ""
	return append(slices.DeleteFunc(slices.Clone(b.opts.Env), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return sessionVariable.MatchString(name) || usesPostgres && strings.HasPrefix(name, "PG") || drop(name, value)
	}), "HOME="+findUserHome(b.opts.Env))
}

// buildCommandEnv returns a command's environment, in which the writable caches are under cacheDir.
func (b *Broker) buildCommandEnv(cacheDir string, isElevated bool) []string {
	env := b.filterEnv(func(name, value string) bool {
		return agentVariable.MatchString(name) || !isElevated && (credentialVariable.MatchString(name) || connectionVariable.MatchString(name) || urlPassword.MatchString(value) || b.isSecret(value))
	})
	for name, subdir := range map[string]string{"XDG_CACHE_HOME": "", "GOCACHE": "go-build", "GOPATH": "go", "GOMODCACHE": "go/pkg/mod", "npm_config_cache": "npm",
		"PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv", "CARGO_HOME": "cargo"} {
		if !isElevated || name != "CARGO_HOME" { // cargo publish reads its token there
			env = append(env, name+"="+filepath.Join(cacheDir, subdir))
		}
	}
	goProxy := b.getGoEnv("GOPROXY")
	if goProxy == "" || !isElevated && urlPassword.MatchString(goProxy) {
		goProxy = "https://proxy.golang.org,direct"
	}
	// A confined command cannot sign in to a private module's host, so it takes those from the user's
	// cache too. No other proxy may then be asked, since it would learn their names.
	if !isElevated && b.getGoEnv("GOPRIVATE") != "" {
		env, goProxy = append(env, "GONOPROXY=none"), "direct"
	}
	if isElevated && len(b.settings.Sockets) > 0 { // gh keeps its token in the keyring
		env = append(env, "DBUS_SESSION_BUS_ADDRESS="+getEnv(b.opts.Env, "DBUS_SESSION_BUS_ADDRESS"))
	}
	return append(env, "SHELL="+findShell(), "GOPROXY="+(&url.URL{Scheme: "file", Path: b.findGoDownloads()}).String()+","+goProxy,
		"GOPRIVATE="+b.getGoEnv("GOPRIVATE"),
		"GOFLAGS="+strings.TrimSpace("-modcacherw "+b.getGoEnv("GOFLAGS")), "GIT_TERMINAL_PROMPT=0", "GIT_EDITOR=true")
}

func findShell() string {
	for _, path := range []string{"/bin/bash", "/usr/bin/bash"} {
		if home.PathExists(path) {
			return path
		}
	}
	return "/bin/sh"
}
