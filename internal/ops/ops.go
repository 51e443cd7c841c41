// Package ops holds each operation on a home once. The API, the console and the
// command line all reach them through [Home.Do].
package ops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern"
	"github.com/postern/postern/internal/admin"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/jsonc"
)

// A Service implements the operations on a bridge. It is safe for concurrent use.
type Service struct {
	Dir    home.Dir
	Bridge *postern.Bridge
	// Connection is nil if the bridge has no agent.
	Connection *Connection

	began    time.Time
	revision string // of the settings that the bridge was opened with
	view     atomic.Pointer[View]
	tally    statsAccumulator
}

// New returns the operations on a bridge that has just been opened.
func New(dir home.Dir, b *postern.Bridge) *Service {
	h := &Service{Dir: dir, Bridge: b, began: time.Now()}
	if agent, _ := admin.Of(b).GetAgent(); agent != nil {
		h.Connection = newConnection(b)
	}
	config, _ := readConfig(dir) // status reports a file that cannot be read
	h.revision = config.Revision
	h.view.Store(new(View))
	return h
}

// An Operation is one thing that an operator can do.
type Operation struct {
	Method, Path string
	Scope        Scope
	Summary      string
	// In is the body, or the query of a GET. Out is the answer.
	In, Out reflect.Type

	run func(ctx context.Context, h *Service, c call, input []byte) (any, error)
}

// A call is one use of an operation.
type call struct {
	Caller
	args []string // the values of its path parameters
}

type none struct{}

// okResponse is the response of an operation that returns no data.
type okResponse struct {
	OK bool `json:"ok"`
}

func newOperation[In, Out any](route string, scope Scope, summary string, run func(*Service, context.Context, call, In) (Out, error)) Operation {
	method, path, _ := strings.Cut(route, " ")
	return Operation{method, path, scope, summary, reflect.TypeFor[In](), reflect.TypeFor[Out](),
		func(ctx context.Context, h *Service, c call, input []byte) (any, error) {
			var in In
			if len(bytes.TrimSpace(input)) == 0 {
				input = []byte("{}")
			}
			if err := jsonc.Decode("the request", input, &in); err != nil {
				if private, ok := any(in).(interface{ describeFormat() string }); ok { // the error may quote a secret
					err = errors.New("the request must be " + private.describeFormat())
				}
				return nil, statusError{err, http.StatusBadRequest}
			}
			return run(h, ctx, c, in)
		}}
}

var table struct {
	sync.Once
	all []Operation
}

// Operations lists them all.
func Operations() []Operation {
	table.Do(func() { table.all = buildOperations() })
	return table.all
}

// Do runs the operation at target, a path under /api/v1 with its query.
func (h *Service) Do(ctx context.Context, who Caller, method string, target *url.URL, body []byte) (any, error) {
	var methods []string
	for _, op := range Operations() {
		args, ok := matchPath(op.Path, target.Path)
		if !ok {
			continue
		}
		if methods = append(methods, op.Method); op.Method != method {
			continue
		}
		if err := who.May(op.Scope); err != nil {
			return nil, err
		}
		if method == http.MethodGet {
			body = queryAsJSON(op.In, target.Query())
		}
		return op.run(ctx, h, call{who, args}, body)
	}
	if methods != nil {
		return nil, Fail(http.StatusMethodNotAllowed, "%s takes %s", target.Path, strings.Join(methods, " or "))
	}
	return nil, Fail(http.StatusNotFound, "there is no operation %q; GET descriptor lists them", target.Path)
}

func matchPath(pattern, path string) (args []string, ok bool) {
	expected, got := strings.Split(pattern, "/"), strings.Split(strings.Trim(path, "/"), "/")
	if len(expected) != len(got) {
		return nil, false
	}
	for i := range expected {
		if strings.HasPrefix(expected[i], "{") {
			args = append(args, got[i])
		} else if expected[i] != got[i] {
			return nil, false
		}
	}
	return args, true
}

// queryAsJSON lets a query be checked as strictly as a body.
func queryAsJSON(in reflect.Type, query url.Values) []byte {
	object := map[string]any{}
	for name := range query {
		object[name] = query.Get(name)
	}
	for field := range in.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if n, err := strconv.ParseUint(query.Get(name), 10, 64); err == nil && field.Type.Kind() != reflect.String {
			object[name] = n
		}
	}
	data, _ := json.Marshal(object) // it holds text and numbers
	return data
}

type statusError struct {
	error
	status int
}

func (f statusError) Unwrap() error { return f.error }

// Fail returns an error that [StatusOf] gives that status.
func Fail(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

// StatusOf returns the HTTP status for an operation's error.
func StatusOf(err error) int {
	f, _ := errors.AsType[statusError](err)
	return cmp.Or(f.status, http.StatusInternalServerError)
}

// toResponse converts the result of a bridge call that may be rejected to an operation's result.
func toResponse(err error) (okResponse, error) {
	if err != nil {
		return okResponse{}, statusError{err, http.StatusConflict}
	}
	return okResponse{true}, nil
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
