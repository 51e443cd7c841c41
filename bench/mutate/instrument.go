//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// A mutant is one change to a package. Its index in the package's list is its ID.
type mutant struct {
	position token.Position
	operator string
}

func (m mutant) String() string {
	return fmt.Sprintf("%s:%d:%d:%s", filepath.Base(m.position.Filename), m.position.Line, m.position.Column, m.operator)
}

// An edit replaces length bytes at offset with text.
type edit struct {
	offset, length int
	text           string
}

// An instrumenter rewrites a package so that it contains all its mutants.
type instrumenter struct {
	pkg     *packages.Package
	mutants []mutant
	edits   []edit            // of the current file
	negated map[ast.Node]bool // conditions that already have a negation mutant
}

// instrumentPackage writes the instrumented files of t and their overlay.json to outputDir.
func instrumentPackage(t target, outputDir string) ([]mutant, error) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.LoadSyntax, Dir: t.getPath()}, ".")
	if err != nil {
		return nil, err
	}
	if packages.PrintErrors(loaded) > 0 {
		return nil, fmt.Errorf("%s does not compile", t.dir)
	}
	in := instrumenter{pkg: loaded[0], negated: map[ast.Node]bool{}}
	sources := map[string]string{}
	for i, file := range in.pkg.Syntax {
		path := in.pkg.CompiledGoFiles[i]
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		in.edits = nil
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); !ok || !slices.Contains(t.skippedFunctions, function.Name.Name) {
				in.instrumentTree(declaration)
			}
		}
		sources[path] = applyEdits(string(source), in.edits)
	}
	sources[filepath.Join(t.getPath(), "mutant_switch.go")] = fmt.Sprintf(switchSource, in.pkg.Name, len(in.mutants))
	replacements := map[string]string{}
	for path, source := range sources {
		replacements[path] = filepath.Join(outputDir, filepath.Base(path))
		if err := os.WriteFile(replacements[path], []byte(source), 0o600); err != nil {
			return nil, err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replacements})
	if err != nil {
		return nil, err
	}
	return in.mutants, os.WriteFile(filepath.Join(outputDir, "overlay.json"), overlay, 0o600)
}

func applyEdits(source string, edits []edit) string {
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Or(a.offset-b.offset, a.length-b.length) })
	var result strings.Builder
	copied := 0
	for _, e := range edits {
		result.WriteString(source[copied:e.offset] + e.text)
		copied = e.offset + e.length
	}
	return result.String() + source[copied:]
}

// addMutants adds one mutant for each operator, and returns the ID of the first.
func (in *instrumenter) addMutants(pos token.Pos, operators ...string) int {
	for _, operator := range operators {
		in.mutants = append(in.mutants, mutant{in.pkg.Fset.Position(pos), operator})
	}
	return len(in.mutants) - len(operators)
}

func (in *instrumenter) addEdit(pos token.Pos, length int, text string) {
	in.edits = append(in.edits, edit{in.pkg.Fset.Position(pos).Offset, length, text})
}

// instrumentTree visits root in source order, so that edits at one offset nest correctly.
func (in *instrumenter) instrumentTree(root ast.Node) {
	type frame struct {
		node   ast.Node
		suffix string
	}
	var stack []frame
	ast.Inspect(root, func(node ast.Node) bool {
		if node == nil {
			top := stack[len(stack)-1]
			in.addEdit(top.node.End(), 0, top.suffix)
			stack = stack[:len(stack)-1]
			return true
		}
		var suffix string
		if len(stack) > 1 {
			suffix = in.instrumentInContext(node, stack[len(stack)-1].node)
		}
		if binary, ok := node.(*ast.BinaryExpr); ok && in.pkg.TypesInfo.Types[binary].Value == nil {
			suffix = in.instrumentBinary(binary) + suffix
		}
		stack = append(stack, frame{node, suffix})
		return true
	})
}

// instrumentInContext instruments node if it is a condition or a call statement. It returns the
// text to insert after node.
func (in *instrumenter) instrumentInContext(node, parent ast.Node) string {
	var isCondition, inStatementList bool
	switch parent := parent.(type) {
	case *ast.IfStmt:
		isCondition = node == parent.Cond
	case *ast.ForStmt:
		if node == parent.Cond {
			in.negated[node] = true
			in.addEdit(node.Pos(), 0, fmt.Sprintf("mutantActive(%d) != (", in.addMutants(node.Pos(), "negate")))
			return ")"
		}
	case *ast.CaseClause:
		expression, ok := node.(ast.Expr)
		value := in.pkg.TypesInfo.Types[expression]
		isCondition, inStatementList = ok && value.IsValue() && hasBasicType(value.Type, types.IsBoolean), true
	case *ast.CommClause:
		inStatementList = node != parent.Comm
	case *ast.BlockStmt:
		inStatementList = true
	}
	if isCondition {
		in.negated[node] = true
		in.addEdit(node.Pos(), 0, fmt.Sprintf("mutantCondition(%d, ", in.addMutants(node.Pos(), "negate", "true", "false")))
		return ")"
	}
	if statement, ok := node.(*ast.ExprStmt); ok && inStatementList {
		// A function may end with panic, and would not compile without it.
		if call, ok := statement.X.(*ast.CallExpr); ok && types.ExprString(call.Fun) != "panic" {
			in.addEdit(node.Pos(), 0, fmt.Sprintf("if !mutantActive(%d) { ", in.addMutants(node.Pos(), "delete")))
			return " }"
		}
	}
	return ""
}

// instrumentBinary instruments the operator of e, and returns the text to insert after e.
func (in *instrumenter) instrumentBinary(e *ast.BinaryExpr) string {
	rewrite := func(operator, prefix, infix, suffix string) string {
		id := strings.NewReplacer("ID", fmt.Sprint(in.addMutants(e.OpPos, operator)))
		in.addEdit(e.Pos(), 0, id.Replace(prefix))
		in.addEdit(e.OpPos, len(e.Op.String()), id.Replace(infix))
		return suffix
	}
	switch op := e.Op.String(); e.Op {
	case token.LAND, token.LOR: // De Morgan's law swaps the operators and keeps short-circuit evaluation
		return rewrite("logic", "(mutantActive(ID) != (mutantActive(ID) != (", ") "+op+" mutantActive(ID) != (", ")))")
	case token.EQL, token.NEQ:
		if !in.negated[e] {
			return rewrite("negate", "(mutantActive(ID) != (", op, "))")
		}
	case token.LSS, token.LEQ, token.GTR, token.GEQ:
		return rewrite("boundary", `mutantCompare(ID, "`+op+`", `, ",", ")")
	case token.ADD, token.SUB:
		if resultType := in.pkg.TypesInfo.TypeOf(e); hasBasicType(resultType, types.IsNumeric) {
			function := "mutantAdd"
			if basic, ok := resultType.(*types.Basic); ok { // inference would give 1<<n the type int
				function += "[" + basic.Name() + "]"
			}
			return rewrite("arithmetic", function+`(ID, "`+op+`", `, ",", ")")
		}
	}
	return ""
}

func hasBasicType(t types.Type, info types.BasicInfo) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&info != 0
}

// switchSource is added to the instrumented package. MUTANT_ID selects the active mutant. The file
// MUTANT_TRACE receives the ID of each mutant that is reached with operands for which it differs.
const switchSource = `package %s

import ("cmp"; "os"; "strconv"; "sync/atomic")

var (
	mutantID, mutantIDError = strconv.Atoi(os.Getenv("MUTANT_ID"))
	mutantTrace, _ = os.OpenFile(os.Getenv("MUTANT_TRACE"), os.O_WRONLY|os.O_APPEND, 0)
	mutantReached [%d]atomic.Bool
)

func mutantActive(id int) bool {
	if mutantTrace != nil && !mutantReached[id].Load() {
		mutantReached[id].Store(true)
		mutantTrace.WriteString(strconv.Itoa(id) + "\n")
	}
	return id == mutantID && mutantIDError == nil
}

func mutantCondition(id int, value bool) bool {
	return value != (mutantActive(id) || !value && mutantActive(id+1) || value && mutantActive(id+2))
}

func mutantCompare[T cmp.Ordered](id int, op string, a, b T) bool {
	if a == b {
		return (len(op) == 2) != mutantActive(id)
	}
	return (a < b) == (op[0] == '<')
}

func mutantAdd[T ~int | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float64](id int, op string, a, b T) T {
	if (op == "+") != (b != 0 && mutantActive(id)) {
		return a + b
	}
	return a - b
}
`
