package acpchan

import (
	"errors"
	"fmt"
	"os"

	"github.com/postern/postern/acpchan/internal/profile"
)

// writeAgentPolicy writes the policy that makes the agent request permission, if its profile has one.
func (a *Agent) writeAgentPolicy() error {
	if a.profile.Policy == "" || a.policyPath != "" {
		return nil
	}
	file, err := os.CreateTemp("", "postern-policy-*.toml")
	if err == nil {
		a.policyPath = file.Name()
		_, err = file.WriteString(a.profile.Policy)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot write the agent's policy file: %w", err)
	}
	return nil
}

// getPolicyArgs returns the arguments that name the file of writeAgentPolicy, or nil.
func (a *Agent) getPolicyArgs() []string {
	if a.policyPath == "" {
		return nil
	}
	return []string{a.profile.PolicyFlag, a.policyPath}
}

func (a *Agent) removeAgentPolicy() {
	if a.policyPath != "" {
		_ = os.Remove(a.policyPath) // it holds nothing private
		a.policyPath = ""
	}
}

// checkOwnSettings returns an error if, in dir, the agent's own settings would run a tool without a permission request.
func (a *Agent) checkOwnSettings(dir string) error {
	return a.profile.CheckSettings(profile.Launch{Env: a.env, Dir: dir, IsConfined: a.sandbox.enabled})
}
