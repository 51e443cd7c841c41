package console

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/postern/postern/internal/ops"
	"github.com/postern/postern/internal/version"
)

// serveOpenAPI derives the document from the operations' own types, so the two cannot differ.
func serveOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	paths := map[string]object{}
	for _, op := range ops.Operations() {
		described, err := describeOperation(op)
		if err != nil {
			return fmt.Errorf("%s %s: %w", op.Method, op.Path, err)
		}
		if paths["/"+op.Path] == nil {
			paths["/"+op.Path] = object{}
		}
		paths["/"+op.Path][strings.ToLower(op.Method)] = described
	}
	return writeJSON(w, http.StatusOK, object{
		"openapi": "3.1.0",
		"info":    object{"title": "Postern", "version": version.Version},
		"servers": []object{{"url": "/api/v1"}},
		"paths":   paths,
		"components": object{
			"securitySchemes": object{"credential": object{"type": "http", "scheme": "bearer"}},
			"schemas":         object{"Error": object{"type": "object", "required": []string{"error"}, "properties": object{"error": object{"type": "string"}}}},
		},
	})
}

func describeOperation(op ops.Operation) (object, error) {
	options := &jsonschema.ForOptions{IgnoreInvalidTypes: true}
	in, err := jsonschema.ForType(op.In, options)
	if err != nil {
		return nil, err
	}
	out, err := jsonschema.ForType(op.Out, options)
	if err != nil {
		return nil, err
	}
	addConstraints(in, op.In)
	content := func(schema any) object { return object{"application/json": object{"schema": schema}} }
	described := object{
		"operationId": strings.ToLower(op.Method) + "_" + strings.NewReplacer("/", "_", "{", "", "}", "").Replace(op.Path),
		"summary":     op.Summary,
		"security":    []object{{"credential": []ops.Scope{op.Scope}}},
		"responses": object{
			"200":     object{"description": "Done", "content": content(out)},
			"default": object{"description": "Refused or failed, with the cause", "content": content(object{"$ref": "#/components/schemas/Error"})},
		},
	}
	parameters := []object{}
	for part := range strings.SplitSeq(op.Path, "/") {
		if strings.HasPrefix(part, "{") {
			parameters = append(parameters, object{"name": strings.Trim(part, "{}"), "in": "path", "required": true, "schema": object{"type": "string"}})
		}
	}
	if op.Method == http.MethodGet {
		for _, name := range slices.Sorted(maps.Keys(in.Properties)) {
			parameters = append(parameters, object{"name": name, "in": "query", "schema": in.Properties[name]})
		}
	} else if len(in.Properties) > 0 {
		described["requestBody"] = object{"required": len(in.Required) > 0, "content": content(in)}
	}
	described["parameters"] = parameters
	return described, nil
}

// addConstraints adds what the decoder's tags demand.
func addConstraints(schema *jsonschema.Schema, t reflect.Type) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		property := schema.Properties[name]
		for word := range strings.FieldsSeq(field.Tag.Get("oneof")) {
			property.Enum = append(property.Enum, word)
		}
		if low, high, ok := strings.Cut(field.Tag.Get("range"), " "); ok {
			least, _ := strconv.ParseFloat(low, 64)
			most, _ := strconv.ParseFloat(high, 64)
			property.Minimum, property.Maximum = &least, &most
		}
	}
}
