package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // for hosts without a zone database

	"github.com/robfig/cron/v3"
)

const (
	// wildcardBit is set in a field of cron.SpecSchedule that was written as "*".
	wildcardBit = 1 << 63
	allHours    = 1<<24 - 1
	// searchYears covers the longest interval between two leap days.
	searchYears  = 9
	maxCronBytes = 400
)

// A timetable is a cron expression in a zone.
type timetable struct {
	fields *cron.SpecSchedule
	zone   *time.Location
}

// loadZone accepts only names that mean the same on every host.
func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" || name[0] < 'A' || name[0] > 'Z' {
		return nil, fmt.Errorf(`unknown zone %.80q: expected an IANA name such as "Europe/Berlin" or "UTC"`, name)
	}
	return zone, nil
}

// parseTimetable returns an error that names expression if it is invalid or never fires.
func parseTimetable(expression, zoneName string) (timetable, error) {
	zone, err := loadZone(zoneName)
	if err != nil {
		return timetable{}, err
	}
	fields, err := parseCron(expression)
	if err != nil {
		return timetable{}, fmt.Errorf("invalid cron expression %.80q: %w", expression, err)
	}
	t := timetable{fields, zone}
	if t.findWallTime(time.Unix(0, 0).UTC()).IsZero() {
		return timetable{}, fmt.Errorf("the cron expression %.80q never fires", expression)
	}
	return t, nil
}

// sundayAsSeven matches an item of the weekday field that ends in 7, which the parser rejects.
var sundayAsSeven = regexp.MustCompile(`^(?:([0-6])-)?7$`)

func parseCron(expression string) (*cron.SpecSchedule, error) {
	words := strings.Fields(strings.ToLower(expression))
	switch {
	case len(expression) > maxCronBytes:
		return nil, fmt.Errorf("it exceeds %d bytes", maxCronBytes)
	case strings.Contains(expression, "="):
		return nil, errors.New("give the zone separately")
	case len(words) > 0 && words[0] == "@every":
		return nil, errors.New(`@every is not supported, and a job runs at most once a minute; write an interval as in "*/5 * * * *"`)
	case len(words) == 6:
		return nil, errors.New("it has a field for seconds, and a job runs at most once a minute; expected minute, hour, day, month and weekday")
	case len(words) == 5:
		weekdays := strings.Split(words[4], ",")
		for i, item := range weekdays {
			if match := sundayAsSeven.FindStringSubmatch(item); match != nil && match[1] == "" {
				weekdays[i] = "0"
			} else if match != nil {
				weekdays[i] = match[1] + "-6,0"
			}
		}
		words[4] = strings.Join(weekdays, ",")
	}
	parsed, err := cron.ParseStandard(strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	return parsed.(*cron.SpecSchedule), nil
}

func hasBit(field uint64, index int) bool { return field&(1<<index) != 0 }

// matchesDay follows cron: if both the day and the weekday are restricted, either suffices.
func (t timetable) matchesDay(day time.Time) bool {
	f := t.fields
	matchesDate, matchesWeekday := hasBit(f.Dom, day.Day()), hasBit(f.Dow, int(day.Weekday()))
	if (f.Dom|f.Dow)&wildcardBit != 0 {
		return matchesDate && matchesWeekday
	}
	return matchesDate || matchesWeekday
}

// findWallTime returns the first matching wall-clock time at or after from, or the zero time.
// Both are expressed in UTC, which has no transitions.
func (t timetable) findWallTime(from time.Time) time.Time {
	wall := from.Add(time.Minute - 1).Truncate(time.Minute)
	for limit := wall.AddDate(searchYears, 0, 0); wall.Before(limit); {
		var step time.Duration
		switch {
		case !hasBit(t.fields.Month, int(wall.Month())) || !t.matchesDay(wall):
			step = 24 * time.Hour
		case !hasBit(t.fields.Hour, wall.Hour()):
			step = time.Hour
		case !hasBit(t.fields.Minute, wall.Minute()):
			step = time.Minute
		default:
			return wall
		}
		wall = wall.Truncate(step).Add(step)
	}
	return time.Time{}
}

func (t timetable) getOffset(instant time.Time) time.Duration {
	_, seconds := instant.In(t.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// findNext returns the first due time strictly after the given one.
//
// A wall-clock time that a transition omits is due at the transition, and one that it repeats is
// due only the first time. An expression that matches every hour follows elapsed time instead.
func (t timetable) findNext(after time.Time) time.Time {
	followsWallClock := t.fields.Hour&allHours != allHours
	for from := after.UTC().Add(1); ; {
		// Each iteration searches one period with a constant offset.
		start, end := from.In(t.zone).ZoneBounds()
		if !end.IsZero() && !end.After(from) { // ZoneBounds ends a leap year a day early
			end = end.Add(24 * time.Hour)
		}
		offset := t.getOffset(from)
		wallFrom := from.Add(offset)
		if followsWallClock && !start.IsZero() {
			wallBeforeTransition := start.UTC().Add(t.getOffset(start.Add(-time.Second)))
			if from.Equal(start) || wallBeforeTransition.After(wallFrom) {
				wallFrom = wallBeforeTransition
			}
		}
		due := t.findWallTime(wallFrom).Add(-offset)
		if due.Before(from) { // omitted by the transition
			return from
		}
		if end.IsZero() || due.Before(end) {
			return due
		}
		from = end.UTC()
	}
}

// findLatest returns the last due time that is not after now. first is a due time that is not after now.
func (t timetable) findLatest(first, now time.Time) time.Time {
	latest := first
	for window := time.Minute; window > 0 && now.Add(-window).After(first); window *= 2 {
		if due := t.findNext(now.Add(-window)); !due.After(now) {
			latest = due
			break
		}
	}
	for due := t.findNext(latest); !due.After(now); due = t.findNext(due) {
		latest = due
	}
	return latest
}

// convertWallTime returns the instant of a wall-clock time that is expressed in UTC. Transitions are treated as in findNext.
func (t timetable) convertWallTime(wall time.Time) time.Time {
	const maxOffset = 24 * time.Hour
	earlier, later := wall.Add(-t.getOffset(wall.Add(-maxOffset))), wall.Add(-t.getOffset(wall.Add(maxOffset)))
	for _, instant := range []time.Time{earlier, later} {
		if instant.Add(t.getOffset(instant)).Equal(wall) {
			return instant
		}
	}
	transition, _ := earlier.In(t.zone).ZoneBounds()
	return transition.UTC()
}
