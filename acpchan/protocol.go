package acpchan

import (
	"encoding/json"
)

// These are the parts of ACP's messages that are read. They are flat where the
// SDK's types are unions, so that a kind from a newer agent is no error.

type object = map[string]any

type capabilities struct {
	Load   bool `json:"loadSession"`
	Prompt struct {
		Image    bool `json:"image"`
		Audio    bool `json:"audio"`
		Embedded bool `json:"embeddedContext"`
	} `json:"promptCapabilities"`
	MCP struct {
		HTTP bool `json:"http"`
	} `json:"mcpCapabilities"`
	Session struct {
		Resume *struct{} `json:"resume"`
		Close  *struct{} `json:"close"`
	} `json:"sessionCapabilities"`
}

type initializeResponse struct {
	Protocol     int          `json:"protocolVersion"`
	Capabilities capabilities `json:"agentCapabilities"`
	AuthMethods  []authMethod `json:"authMethods"`
	Info         struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	} `json:"agentInfo"`
	Meta struct {
		Steering struct {
			Supported bool `json:"supported"`
		} `json:"steering"`
	} `json:"_meta"`
}

type authMethod struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Type        string   `json:"type"`
	Args        []string `json:"args"`
}

type block struct {
	Type     string    `json:"type"`
	Text     string    `json:"text,omitempty"`
	Data     []byte    `json:"data,omitempty"`
	MIME     string    `json:"mimeType,omitempty"`
	URI      string    `json:"uri,omitempty"`
	Name     string    `json:"name,omitempty"`
	Resource *resource `json:"resource,omitempty"`
}

type resource struct {
	URI  string `json:"uri"`
	MIME string `json:"mimeType,omitempty"`
	Text string `json:"text,omitempty"`
	Blob []byte `json:"blob,omitempty"`
}

func textBlock(text string) block { return block{Type: "text", Text: text} }

type toolUpdate struct {
	ID        string `json:"toolCallId"`
	Title     string `json:"title"`
	Name      string `json:"name"`
	Kind      string `json:"kind"`
	Status    string `json:"status"`
	Locations []struct {
		Path string `json:"path"`
	} `json:"locations"`
	Input  json.RawMessage `json:"rawInput"`
	Output json.RawMessage `json:"rawOutput"`
	// Content is a list in a tool call, and one block in a chunk of a message.
	Content json.RawMessage `json:"content"`
	Meta    struct {
		Claude struct {
			Tool string `json:"toolName"`
		} `json:"claudeCode"`
		IsCodexMCP bool `json:"is_mcp_tool_call"`
	} `json:"_meta"`
}

type toolContent struct {
	Type     string `json:"type"`
	Path     string `json:"path"`
	NewText  string `json:"newText"`
	Terminal string `json:"terminalId"`
	Content  struct {
		Text string `json:"text"`
	} `json:"content"`
}

type update struct {
	toolUpdate
	usageUpdate
	Type      string         `json:"sessionUpdate"`
	MessageID string         `json:"messageId"`
	Entries   []planEntry    `json:"entries"`
	Commands  []command      `json:"availableCommands"`
	Mode      string         `json:"currentModeId"`
	Options   []configOption `json:"configOptions"`
}

type planEntry struct {
	Content string `json:"content"`
	Status  string `json:"status"`
}

type command struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

type configOption struct {
	ID       string       `json:"id"`
	Category string       `json:"category"`
	Current  any          `json:"currentValue"`
	Options  []configItem `json:"options"`
}

// A configItem is a value, or a group of them.
type configItem struct {
	Value   string       `json:"value"`
	Name    string       `json:"name"`
	Options []configItem `json:"options"`
}

type sessionResponse struct {
	ID    string `json:"sessionId"`
	Modes struct {
		Current   string `json:"currentModeId"`
		Available []struct {
			ID   string `json:"id"`
			Name string `json:"name"`
		} `json:"availableModes"`
	} `json:"modes"`
	Models struct {
		Current   string `json:"currentModelId"`
		Available []struct {
			ID   string `json:"modelId"`
			Name string `json:"name"`
		} `json:"availableModels"`
	} `json:"models"`
	Options []configOption `json:"configOptions"`
}
