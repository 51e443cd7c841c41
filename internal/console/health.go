package console

import (
	"bytes"
	"fmt"
	"net/http"

	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/outbox"
)

// serveReady needs no credential, so it reports only the state and the version.
func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) error {
	status, err := s.home.Status(r.Context())
	if err != nil {
		return ops.Fail(http.StatusServiceUnavailable, "the database does not answer; see: postern doctor")
	}
	if status.State != ops.Connected {
		return writeJSON(w, http.StatusServiceUnavailable, object{"ok": false, "version": status.Version, "error": "the connection is " + status.State})
	}
	if status.Blocked {
		return writeJSON(w, http.StatusServiceUnavailable, object{"ok": false, "version": status.Version, "error": "nothing can be stored or allowed; see: postern status"})
	}
	return writeJSON(w, http.StatusOK, object{"ok": true, "version": status.Version, "problems": len(status.Problems)})
}

// serveMetrics writes Prometheus's text format. They hold only counts, so only a
// console that other machines can reach asks for a credential. Usage by id always needs one.
func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	if !s.listen.Addr().IsLoopback() || s.public != "" {
		if err := s.requireScope(r, ops.Read); err != nil {
			return err
		}
	}
	status, err := s.home.Status(r.Context())
	if err != nil {
		return err
	}
	var stats ops.Stats
	for !stats.Complete && !status.JournalLost { // in steps, which leave room for the console's pages
		if stats, err = s.home.Stats(r.Context(), 5000); err != nil {
			return err
		}
	}
	var out bytes.Buffer
	metric := func(kind, name, help string, samples ...any) {
		fmt.Fprintf(&out, "# HELP postern_%s %s\n# TYPE postern_%[1]s %[3]s\n", name, help, kind)
		for i := 0; i < len(samples); i += 2 {
			fmt.Fprintf(&out, "postern_%s%s %v\n", name, samples[i], samples[i+1])
		}
	}
	byState := func(counts map[outbox.State]int) (samples []any) {
		for _, state := range []outbox.State{outbox.Pending, outbox.Active, outbox.Uncertain, outbox.Dead} {
			samples = append(samples, fmt.Sprintf("{state=%q}", state), counts[state])
		}
		return samples
	}
	total := stats.Total
	metric("gauge", "build_info", "The release.", fmt.Sprintf("{version=%q}", status.Version), 1)
	metric("gauge", "connected", "Whether this process has a socket to Slack.", "", map[bool]int{true: 1}[status.Connected])
	metric("gauge", "healthy", "Whether postern status would exit 0.", "", map[bool]int{true: 1}[status.OK])
	metric("gauge", "problems", "What postern status would list.", "", len(status.Problems))
	metric("gauge", "processes", "Processes that work on the home.", "", status.Processes)
	metric("gauge", "approvals_open", "Requests that wait for a person.", "", status.Approvals)
	metric("gauge", "inbox_messages", "Turns that are not done.", byState(status.Inbox)...)
	metric("gauge", "outbox_messages", "Messages that are not delivered.", byState(status.Outbox)...)
	metric("counter", "turns_total", "Turns that ended.", "", total.Turns)
	metric("counter", "turns_failed_total", "Turns that were quarantined.", "", total.Failed)
	metric("summary", "turn_duration_seconds", "How long turns took.", "_sum", total.Seconds, "_count", total.Timed)
	metric("counter", "decisions_total", "The policy's decisions.",
		`{effect="auto_approve"}`, total.Approved, `{effect="require_approval"}`, total.Asked, `{effect="deny"}`, total.Denied)
	if err := s.writeUsageMetrics(r.Context(), metric, s.requireScope(r, ops.Read) == nil); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = out.WriteTo(w) // the client may have gone
	return nil
}
