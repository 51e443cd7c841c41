package profile

import (
	"slices"
	"strings"
)

// providerKeyPrefixes begin the variables of model providers, for an agent that can use any of them.
var providerKeyPrefixes = strings.Fields(`ANTHROPIC_ OPENAI_ OPENROUTER_ GEMINI_ GOOGLE_API_KEY GOOGLE_GENERATIVE_AI_ AZURE_OPENAI_ AZURE_API_KEY
	AWS_BEARER_TOKEN_BEDROCK GROQ_ MISTRAL_ DEEPSEEK_ XAI_ TOGETHER_ FIREWORKS_ CEREBRAS_ MOONSHOT_ DASHSCOPE_ ZHIPU_ OLLAMA_ OPENCODE_`)

// cloudKeyPrefixes holds, by the variable that makes Claude Code use a cloud's models, the prefix of that cloud's credentials.
var cloudKeyPrefixes = map[string]string{"CLAUDE_CODE_USE_BEDROCK": "AWS_", "CLAUDE_CODE_USE_VERTEX": "GOOGLE_", "CLAUDE_CODE_USE_FOUNDRY": "AZURE_"}

// IsModelKey reports whether the agent may need the variable with that name to reach its model. env is its environment.
func (p Profile) IsModelKey(name string, env []string) bool {
	prefixes := p.keyPrefixes
	if prefixes == nil {
		prefixes = providerKeyPrefixes
	}
	for selector, prefix := range cloudKeyPrefixes {
		if p.Name == "claude" && !slices.Contains([]string{"", "0", "false"}, getEnv(env, selector)) && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
