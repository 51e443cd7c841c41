package slackio

import "time"

const (
	// messageEventTimeout is how long an app_mention event waits for the message event of the same message.
	messageEventTimeout      = 300 * time.Millisecond
	messageEventPollInterval = 2 * time.Millisecond
)

// preferMessageEvent returns the job to handle next. A mention arrives as two events in either order, and
// app_mention may lack the files, so it is swapped with a message event that follows within messageEventTimeout.
func (l *listener) preferMessageEvent(partitionKey string, j job) job {
	m, ok := j.event.(*Message)
	if !ok || !m.Mention || m.Edited {
		return j
	}
	if !j.isAppMention {
		l.mentions.putValue(m.Channel+m.TS, true)
		return j
	}
	if _, hasArrived := l.mentions.getValue(m.Channel + m.TS); hasArrived || len(m.Files) > 0 {
		return j
	}
	for deadline := time.Now().Add(messageEventTimeout); time.Now().Before(deadline); time.Sleep(messageEventPollInterval) {
		if next, ok := l.swapWithMessageEvent(partitionKey, j, m); ok {
			return next
		}
	}
	return j
}

// swapWithMessageEvent exchanges j with the queued message event for m, if there is one.
func (l *listener) swapWithMessageEvent(partitionKey string, j job, m *Message) (next job, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queue := l.partitions[partitionKey]
	for i, queued := range queue {
		if other, ok := queued.event.(*Message); ok && !queued.isAppMention && other.TS == m.TS && !other.Edited && !other.Deleted {
			queue[i] = j
			l.mentions.putValue(m.Channel+m.TS, true)
			return queued, true
		}
	}
	return j, false
}
