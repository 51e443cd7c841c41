package cliutil

import (
	"strconv"
	"strings"
	"time"
)

// SinceHelp describes a --since flag that Time reads.
const SinceHelp = "from this `time`: 2027-01-31, 2027-01-31T09:00 (UTC), RFC 3339, or an age such as 90m or 7d"

// Time reads a flag's value, and returns the zero time for no text. A date alone has intoDay added.
func Time(flag, text string, now time.Time, intoDay time.Duration) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" {
		return time.Time{}, nil
	}
	if t, err := time.Parse(time.DateOnly, text); err == nil {
		return t.Add(intoDay), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	age := strings.ToLower(text)
	if number, ok := strings.CutSuffix(age, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.UTC().AddDate(0, 0, -int(days)), nil
		}
	}
	if d, err := time.ParseDuration(age); err == nil && d >= 0 {
		return now.Add(-d), nil
	}
	return time.Time{}, Usage("%s %q: want a time such as 2027-01-31 or 2027-01-31T09:00, or an age such as 90m or 7d", flag, text)
}
