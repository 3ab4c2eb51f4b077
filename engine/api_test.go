package engine_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Another module cannot name an internal type, unless an alias here gives it a name.
func TestOnlyTheAccessorsForFrontEndsShowInternalTypes(t *testing.T) {
	names, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var found []string
	for _, name := range names {
		if !strings.HasSuffix(name, "_test.go") {
			found = append(found, exportsWithInternalTypes(t, name)...)
		}
	}
	assert.ElementsMatch(t, []string{
		"func Source", "func Partition", "func Reader", "func Produce", "func Metrics", "func Abort",
		"field Settings", "field Metrics", "field Disk",
	}, found)
}

func exportsWithInternalTypes(t *testing.T, name string) (found []string) {
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
	require.NoError(t, err)
	internal := map[string]bool{}
	for _, spec := range file.Imports {
		imported, err := strconv.Unquote(spec.Path.Value)
		require.NoError(t, err)
		internal[path.Base(imported)] = strings.Contains(imported, "/internal/")
	}
	check := func(what string, declared ast.Expr) {
		for node := range ast.Preorder(declared) {
			if selector, ok := node.(*ast.SelectorExpr); ok && internal[selector.X.(*ast.Ident).Name] {
				found = append(found, what)
				return
			}
		}
	}
	ast.FileExports(file)
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			if n.Recv == nil || receiverIsExported(n.Recv.List[0].Type) {
				check("func "+n.Name.Name, n.Type)
			}
			return false
		case *ast.TypeSpec:
			if _, isStruct := n.Type.(*ast.StructType); !isStruct && !n.Assign.IsValid() {
				check("type "+n.Name.Name, n.Type)
			}
		case *ast.Field:
			what := "an embedded field"
			if len(n.Names) > 0 {
				what = "field " + n.Names[0].Name
			}
			check(what, n.Type)
			return false
		}
		return true
	})
	return found
}

func receiverIsExported(receiver ast.Expr) bool {
	if pointer, ok := receiver.(*ast.StarExpr); ok {
		receiver = pointer.X
	}
	return receiver.(*ast.Ident).IsExported()
}
