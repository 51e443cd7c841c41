package gate

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
)

// Handler returns a log handler that redacts messages, keys and values before
// next sees them, with the secrets that are declared at the time of logging.
func (f *Firewall) Handler(next slog.Handler) slog.Handler {
	return &logHandler{firewall: f, next: next}
}

type logHandler struct {
	firewall *Firewall
	next     slog.Handler
	// scopes defers WithAttrs and WithGroup until Handle, because next would format their values
	// before a later Add could declare them.
	scopes []logScope
}

type logScope struct {
	group string
	attrs []slog.Attr
}

func (h *logHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.withScope(logScope{attrs: attrs})
}

func (h *logHandler) WithGroup(name string) slog.Handler { return h.withScope(logScope{group: name}) }

func (h *logHandler) withScope(scope logScope) slog.Handler {
	child := *h
	child.scopes = append(h.scopes[:len(h.scopes):len(h.scopes)], scope)
	return &child
}

func (h *logHandler) Handle(ctx context.Context, r slog.Record) error {
	next := h.next
	for _, scope := range h.scopes {
		if scope.group != "" {
			next = next.WithGroup(h.redactText(scope.group))
		} else {
			next = next.WithAttrs(h.redactAttrs(scope.attrs))
		}
	}
	clean := slog.NewRecord(r.Time, r.Level, h.redactText(r.Message), r.PC)
	r.Attrs(func(a slog.Attr) bool {
		clean.AddAttrs(h.redactAttr(a))
		return true
	})
	return next.Handle(ctx, clean)
}

func (h *logHandler) redactText(s string) string {
	clean, _ := h.firewall.Redact(s)
	return clean
}

func (h *logHandler) redactAttrs(redactAttrs []slog.Attr) []slog.Attr {
	clean := make([]slog.Attr, len(redactAttrs))
	for i, a := range redactAttrs {
		clean[i] = h.redactAttr(a)
	}
	return clean
}

func (h *logHandler) redactAttr(a slog.Attr) slog.Attr {
	v := a.Value.Resolve()
	switch v.Kind() {
	case slog.KindString:
		v = slog.StringValue(h.redactText(v.String()))
	case slog.KindInt64, slog.KindUint64:
		if clean, redactedNames := h.firewall.Redact(v.String()); redactedNames != nil {
			v = slog.StringValue(clean)
		}
	case slog.KindGroup:
		v = slog.GroupValue(h.redactAttrs(v.Group())...)
	case slog.KindAny:
		// A handler prints such a value or encodes it, and either may show a secret.
		encoded, _ := json.Marshal(v.Any())
		if clean, redactedNames := h.firewall.Redact(fmt.Sprintf("%+v", v.Any())); redactedNames != nil {
			v = slog.StringValue(clean)
		} else if clean, redactedNames := h.firewall.RedactJSON(encoded); redactedNames != nil {
			v = slog.StringValue(string(clean))
		}
	default:
	}
	return slog.Attr{Key: h.redactText(a.Key), Value: v}
}
