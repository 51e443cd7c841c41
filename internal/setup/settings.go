package setup

import (
	"cmp"
	"errors"
	"path/filepath"

	"github.com/postern/postern"
	"github.com/postern/postern/acpchan"
	"github.com/postern/postern/internal/config"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/mcpchan"
)

// ReadSettings is [CheckSettings] for the home's settings.json, which may be absent.
func ReadSettings(dir home.Dir) (endpoint.Listen, error) {
	data, err := readObject(dir.Path(home.Settings))
	if err != nil {
		return endpoint.Listen{}, err
	}
	return CheckSettings(dir, data)
}

// CheckSettings reads every section, so that a typo shows whichever front end runs.
// It returns the console's.
func CheckSettings(dir home.Dir, data []byte) (listen endpoint.Listen, err error) {
	var top postern.Settings
	file, err := config.ParseSettings(home.Settings, data, &top)
	if err != nil {
		return listen, err
	}
	for _, root := range top.SendableRoots {
		if !filepath.IsAbs(root) {
			return listen, file.Errorf(file.Root.Find("/sendableRoots").StartOffset, "the sendable root %q is not an absolute path; write it in full", root)
		}
	}
	if err := top.ValidateBudgets(); err != nil {
		return listen, file.Errorf(file.Root.Find("/budgets").StartOffset, "%v", err)
	}
	section := func(name string, into any) error {
		if v := file.Root.Find("/" + name); v != nil {
			return file.Decode(v, into)
		}
		return nil
	}
	agents, err := acpchan.ParseAgents(home.Settings, data)
	if err == nil && agents == nil && (top.DefaultAgent != "" || top.ChannelAgents != nil) && file.Root.Find("/acp") != nil {
		err = errors.New(home.Settings + `: "defaultAgent" and "channelAgents" need "agents" in place of "acp"`)
	}
	err = cmp.Or(err, section("acp", new(acpchan.Config)), section("claude", new(mcpchan.Settings)), section("console", &listen))
	for _, path := range []*string{&listen.Certificate, &listen.Key} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = dir.Path(*path)
		}
	}
	return listen, err
}
