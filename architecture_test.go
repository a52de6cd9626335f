package nomad

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// internalImports returns what each package under internal/ imports of the others, on any platform.
func internalImports(t *testing.T) map[string]map[string]bool {
	imports := map[string]map[string]bool{}
	err := filepath.WalkDir("internal", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(filepath.ToSlash(filepath.Dir(path)), "internal/")
		if imports[name] == nil {
			imports[name] = map[string]bool{}
		}
		for _, spec := range file.Imports {
			if _, other, ours := strings.Cut(strings.Trim(spec.Path.Value, `"`), "coredns-nomad/internal/"); ours && other != "registry" {
				imports[name][other] = true
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}

func TestArchitecturePageIsTrueOfTheImports(t *testing.T) {
	page, err := os.ReadFile("docs/internals/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	undocumented := internalImports(t)
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\|[^|]+\\|([^|]*)\\|$").FindAllStringSubmatch(string(page), -1) {
		name, documented := row[1], strings.Fields(strings.ReplaceAll(row[2], "`", ""))
		imports, exists := undocumented[name]
		if actual := slices.Sorted(maps.Keys(imports)); !exists || !slices.Equal(actual, documented) {
			t.Errorf("the page says that %s imports %q; it exists: %t, and imports %q", name, documented, exists, actual)
		}
		delete(undocumented, name)
	}
	for name := range undocumented {
		t.Errorf("the page has no row for %s", name)
	}
}
