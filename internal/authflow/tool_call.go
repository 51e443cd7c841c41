package authflow

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/postern/postern/policy"
)

// DenialText is the result of a denied MCP tool call.
const DenialText = "The call was denied, and was not performed. Do not try it again."

// ParseToolCall returns the action of an MCP tool call, with exact numbers. arguments may be empty. It returns
// an error for JSON that two parsers could read differently: a repeated key, or text that is not UTF-8.
func ParseToolCall(tool string, arguments []byte) (policy.Action, error) {
	action := policy.Action{Tool: tool}
	if len(arguments) == 0 {
		return action, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	if !jsontext.Value(arguments).IsValid() || decoder.Decode(&action.Args) != nil {
		return action, errors.New("the arguments must be a JSON object in UTF-8 with no repeated key")
	}
	return action, nil
}
