package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/state"
)

func TestDueTimes(t *testing.T) {
	for _, c := range []struct {
		cron, zone, after string
		expected          []string
	}{
		{"30 2 * * *", "Europe/Berlin", "2027-03-27T00:00:00Z", []string{"Sat 2027-03-27 02:30 CET", "Sun 2027-03-28 03:00 CEST", "Mon 2027-03-29 02:30 CEST"}},
		{"30 2 * * *", "Europe/Berlin", "2027-10-30T00:00:00Z", []string{"Sat 2027-10-30 02:30 CEST", "Sun 2027-10-31 02:30 CEST", "Mon 2027-11-01 02:30 CET"}},
		{"30 * * * *", "Europe/Berlin", "2027-10-31T00:00:00Z", []string{"Sun 2027-10-31 02:30 CEST", "Sun 2027-10-31 02:30 CET", "Sun 2027-10-31 03:30 CET"}},
		{"@daily", "America/Santiago", "2024-09-07T00:00:00Z", []string{"Sat 2024-09-07 00:00 -04", "Sun 2024-09-08 01:00 -03", "Mon 2024-09-09 00:00 -03"}},
		{"0 0 29 2 *", "America/New_York", "2092-03-01T00:00:00Z", []string{"Wed 2096-02-29 00:00 EST", "Fri 2104-02-29 00:00 EST", "Wed 2108-02-29 00:00 EST"}},
		{"0 9 * * 6-7", "Asia/Kathmandu", "2027-01-01T00:00:00Z", []string{"Sat 2027-01-02 09:00 +0545", "Sun 2027-01-03 09:00 +0545", "Sat 2027-01-09 09:00 +0545"}},
		{"0 9 5 * 7", "UTC", "2027-01-01T00:00:00Z", []string{"Sun 2027-01-03 09:00 UTC", "Tue 2027-01-05 09:00 UTC", "Sun 2027-01-10 09:00 UTC"}},
	} {
		job := state.Job{Cron: c.cron, Zone: c.zone}
		after, err := ParseTime(c.after, "")
		require.NoError(t, err)
		job.NextAt = findNextDue(job, after)
		var actual []string
		for _, due := range ListNextRuns(job) {
			actual = append(actual, FormatTime(job, due))
		}
		assert.Equal(t, c.expected, actual, c.cron)
	}
}

func TestParseTimeAcrossTransitions(t *testing.T) {
	for text, expected := range map[string]string{
		"2027-01-31 09:00": "2027-01-31T08:00:00Z", "2027-03-28T02:30": "2027-03-28T01:00:00Z",
		"2027-03-28 12:00": "2027-03-28T10:00:00Z", "2027-10-31 02:30:00": "2027-10-31T00:30:00Z",
	} {
		actual, err := ParseTime(text, "Europe/Berlin")
		require.NoError(t, err)
		assert.Equal(t, expected, actual.Format(time.RFC3339))
	}
	_, err := ParseTime("tomorrow", "UTC")
	require.ErrorContains(t, err, `"tomorrow"`)
	_, err = ParseTime("2027-01-31 09:00", "")
	require.ErrorIs(t, err, ErrInvalid)
}
