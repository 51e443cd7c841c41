package lease

import "time"

// Freeze simulates a suspend beyond the deadline, before any timer has fired.
func (o *Owner) Freeze() { o.deadline.Store(new(time.Now().Add(-time.Millisecond))) }
