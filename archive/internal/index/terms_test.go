package index

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTermTableMatchesMapAcrossGrowthAndReset(t *testing.T) {
	table := newTermTable()
	for range 2 {
		expected := map[string]uint32{}
		for i := range 8 * initialTermSlots {
			// Terms that differ only after the slot's head, or only in a trailing zero byte.
			term := fmt.Sprintf([]string{"%d", "%d\x00", "%011d", "a common prefix %d"}[i%4], i/4%initialTermSlots)
			if _, exists := expected[term]; !exists {
				expected[term] = uint32(len(expected))
			}
			table.enqueueTerm([]byte(term))
			require.Equal(t, []uint32{expected[term]}, table.appendQueuedIDs(nil), term)
		}
		table.clearTerms()
	}
}
