package background_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/background"
)

func TestEverySubscriberOfAKeyIsNotified(t *testing.T) {
	var waiters background.Waiters
	first, unsubscribeFirst := waiters.Subscribe("key")
	second, unsubscribeSecond := waiters.Subscribe("key")
	third, unsubscribeThird := waiters.Subscribe("key")
	defer unsubscribeFirst()
	defer unsubscribeThird()
	unsubscribeSecond()
	waiters.Notify("key")
	assert.Equal(t, []int{1, 0, 1}, []int{len(first), len(second), len(third)})
}
