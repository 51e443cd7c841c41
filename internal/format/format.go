// Package format shortens text and durations for messages that people read.
package format

import (
	"fmt"
	"time"
)

// TruncateRunes cuts text to limit runes and appends an ellipsis. Redact the
// text first: the firewall does not recognize half of a secret.
func TruncateRunes(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for i := range text {
		if limit--; limit < 0 {
			return text[:i] + "…"
		}
	}
	return text
}

// Duration rounds d to one unit, such as "5 minutes".
func Duration(d time.Duration) string {
	switch {
	case d.Round(time.Second) == time.Second:
		return "1 second"
	case d < 2*time.Minute:
		return fmt.Sprint(int(d.Round(time.Second).Seconds()), " seconds")
	case d < 2*time.Hour:
		return fmt.Sprint(int(d.Round(time.Minute).Minutes()), " minutes")
	}
	return fmt.Sprint(int(d.Round(time.Hour).Hours()), " hours")
}
