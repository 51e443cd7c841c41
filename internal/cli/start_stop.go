package cli

import (
	"errors"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/endpoint"
)

func newStartCommand(env *globalFlags) *cobra.Command {
	return newConnectionCommand(env, "start", "Connect a running process to Slack again", "Started.")
}

func newStopCommand(env *globalFlags) *cobra.Command {
	return newConnectionCommand(env, "stop", "Disconnect from Slack and stop the agent; the process and its console stay", "Stopped. Connect again with: postern start")
}

func newConnectionCommand(env *globalFlags, name, short, done string) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		dir, err := env.findHome()
		if err != nil {
			return err
		}
		if _, err := endpoint.Find(dir); errors.Is(err, endpoint.ErrNotServed) && endpoint.Running(dir) {
			return errNoAPI
		} else if err != nil {
			return err
		}
		return callOperation(cmd, env, http.MethodPost, name, nil, printMessage("%s", done))
	}}
}

var errNoAPI = errors.New("the home's process serves no API: its console is off, or its log says why not")
