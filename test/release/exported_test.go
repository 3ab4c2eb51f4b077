package release

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"topicfs/test/internal/harness"
)

// exportedNames describes all that another module could import, from the compiler's export data.
func exportedNames(t *testing.T, box *harness.Box) []string {
	t.Helper()
	listing := box.Sh(`cd "$1"; go list -race="$2" -export -f '{{.Name}} {{.ImportPath}} {{.Export}}' ./...`,
		harness.Root(), strconv.FormatBool(harness.Race()))
	var lines []string
	for row := range strings.Lines(listing) {
		columns := strings.SplitN(strings.TrimSuffix(row, "\n"), " ", 3)
		name, path, exportFile := columns[0], columns[1], columns[2]
		if name == "main" || strings.Contains(path+"/", "/internal/") || strings.HasPrefix(path+"/", "topicfs/test/") {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(exportFile) }
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		require.NoError(t, err)
		lines = append(lines, describePackage(pkg)...)
	}
	return lines
}

func describePackage(pkg *types.Package) []string {
	var lines []string
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		prefix := "go " + strings.TrimPrefix(pkg.Path(), "topicfs/") + "." + name
		switch object := object.(type) {
		case *types.Const:
			lines = append(lines, fmt.Sprintf("%s const %s = %s", prefix, typeText(object.Type()), object.Val().ExactString()))
		case *types.Var:
			lines = append(lines, prefix+" var "+typeText(object.Type()))
		case *types.TypeName:
			lines = append(lines, describeType(prefix, object.Type())...)
		default:
			lines = append(lines, prefix+" "+typeText(object.Type()))
		}
	}
	return lines
}

// describeType gives a line for the type and one for each field and method, promoted methods too.
func describeType(prefix string, t types.Type) []string {
	var lines []string
	kind := typeText(t.Underlying())
	if fields, ok := t.Underlying().(*types.Struct); ok {
		kind = "struct"
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, prefix+"."+field.Name()+" field "+typeText(field.Type()))
			}
		}
	}
	onValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if name := method.Obj().Name(); method.Obj().Exported() {
			receiver := " pointer method "
			if onValue.Lookup(nil, name) != nil {
				receiver = " method "
			}
			lines = append(lines, prefix+"."+name+receiver+typeText(method.Type()))
		}
	}
	if alias, ok := t.(*types.Alias); ok {
		kind = "= " + typeText(alias.Rhs())
	}
	return append(lines, prefix+" type "+kind)
}

// typeText leaves out the names of a function's parameters and results, which no caller can depend on.
func typeText(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok && signature.TypeParams() == nil {
		t = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}

func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for variable := range tuple.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, nil, "", variable.Type()))
	}
	return types.NewTuple(variables...)
}

func TestOnlyChangesThatCallersSeeChangeTheList(t *testing.T) {
	const source = `package p
		const Limit = 10
		var Default int
		type Log struct { Name string; size int }
		type Reader interface { Next() bool }
		func (l Log) Read(offset int64) error { return nil }
		func Open(dir string) {}`
	describe := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", source, 0)
		require.NoError(t, err)
		pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
		require.NoError(t, err)
		return describePackage(pkg)
	}
	for _, c := range []struct {
		from, to string
		seen     bool
	}{
		{"= 10", "= 11", true},
		{"Default int", "Default uint", true},
		{"Name string", "name string", true},
		{"Next() bool", "Next() bool; Close()", true},
		{"l Log", "l *Log", true},
		{"offset int64", "offset int", true},
		{"dir string", "dir ...string", true},
		{"func Open", "func open", true},
		{"size int", "bytes int64", false},
		{"dir string", "folder string", false},
	} {
		require.Contains(t, source, c.from)
		same := slices.Equal(describe(source), describe(strings.Replace(source, c.from, c.to, 1)))
		assert.Equal(t, c.seen, !same, "%q becomes %q", c.from, c.to)
	}
}
