package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/cli/cliutil"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/internal/setup"
)

// withService opens the home without an agent, even if settings.json is invalid, since these commands report and
// repair that.
func withService(cmd *cobra.Command, env *globalFlags, use func(*ops.Service) error) error {
	dir, err := env.findHome()
	if err != nil {
		return err
	}
	var opts []postern.Option
	if _, broken := setup.ReadSettings(dir); broken != nil {
		opts = append(opts, postern.WithSettings(postern.Settings{}))
	}
	b, err := openBridge(cmd, env, nil, opts...)
	if err != nil {
		return err
	}
	return errors.Join(use(ops.New(dir, b.Bridge)), b.Close())
}

// sendOperation runs one operation through the running process's API or, if there is none, in this process. It
// returns the JSON response.
func sendOperation(cmd *cobra.Command, env *globalFlags, method, target string, body []byte) (response []byte, err error) {
	dir, err := env.findHome()
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(target)
	if err != nil || u.Host != "" {
		return nil, cliutil.Usage("give a path under /api/v1, such as status")
	}
	offline, _ := cmd.Flags().GetBool("offline") // most commands have no such flag
	if info, err := endpoint.Find(dir); err == nil && !offline {
		return info.Call(cmd.Context(), method, "/api/v1/"+u.String(), body)
	} else if err != nil && !errors.Is(err, endpoint.ErrNotServed) {
		return nil, err
	}
	// Only writing the settings may create a home.
	if err := requireHome(dir); err != nil && (method != http.MethodPut || u.Path != "config") {
		return nil, err
	}
	err = withService(cmd, env, func(h *ops.Service) error {
		result, err := h.Do(cmd.Context(), ops.Owner(), method, u, body)
		if err == nil {
			response, err = json.Marshal(result)
		}
		return err
	})
	return response, err
}

// callOperation is a typed sendOperation that also prints the response.
func callOperation[Out any](cmd *cobra.Command, env *globalFlags, method, target string, in any, text func(io.Writer, Out)) error {
	var body []byte
	if in != nil {
		body, _ = json.Marshal(in) // the commands send only text
	}
	response, err := sendOperation(cmd, env, method, target, body)
	if err != nil {
		return err
	}
	var out Out
	if err := json.Unmarshal(response, &out); err != nil {
		return err
	}
	return cliutil.Report(cmd, json.RawMessage(response), func(w io.Writer) { text(w, out) })
}

// printMessage returns a printer of a fixed message, for an operation with an empty response.
func printMessage(format string, args ...any) func(io.Writer, struct{}) {
	return func(w io.Writer, _ struct{}) { writeText(w, format+"\n", args...) }
}

// readTextInput reads text from a file, or from standard input for "-".
func readTextInput(cmd *cobra.Command, name string, limit int) (string, error) {
	in := cmd.InOrStdin()
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return "", err
		}
		defer f.Close()
		in = f
	}
	data, err := io.ReadAll(io.LimitReader(in, int64(limit)+1))
	if err != nil {
		return "", err
	} else if len(data) > limit {
		return "", fmt.Errorf("%s is over %d KiB", name, limit>>10)
	}
	text, err := ops.Text(data)
	if err != nil || !utf8.ValidString(text) {
		return "", fmt.Errorf("%s is not Unicode text; save it as UTF-8", name)
	}
	return text, nil
}
