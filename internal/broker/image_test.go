package broker_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/broker"
)

func TestContainerImageLeavesTheSandboxOn(t *testing.T) {
	dockerfile, err := os.ReadFile("../../packaging/postern.Dockerfile")
	require.NoError(t, err)
	assert.NotContains(t, string(dockerfile), broker.ModeVariable)
}
