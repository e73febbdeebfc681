package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const apiFile = "../../testdata/api.txt"

// TestExportedNamesStay holds the packages that are for other programs to their list. With
// -regenerate it adds new names; a line that no longer holds must be taken out by hand.
func TestExportedNamesStay(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(apiFile)
	must(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	exported := exportedNames(t)
	for _, line := range promised {
		if _, found := slices.BinarySearch(exported, line); !found {
			t.Errorf("programs may rely on this, which is gone: %s", line)
		}
	}
	if *regenerate && !t.Failed() {
		must(t, os.WriteFile(apiFile, []byte(strings.Join(exported, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range exported {
		if _, found := slices.BinarySearch(promised, line); !found {
			t.Errorf("unexport this, or promise it for good with -regenerate: %s", line)
		}
	}
}

func exportedNames(t *testing.T) (lines []string) {
	list := exec.Command("go", "list", "-export", "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}} {{.Export}}{{end}}`, module+"broker", module+"broker/brokertest")
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	out, err := list.Output()
	must(t, err)
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		p, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(file) }).Import(path)
		must(t, err)
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() {
				lines = append(lines, describe(strings.TrimPrefix(path, module)+"."+name, o)...)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(name string, o types.Object) (lines []string) {
	if _, isType := o.(*types.TypeName); !isType {
		return []string{name + " " + spell(o.Type())}
	}
	kind, receiver := "", types.Type(types.NewPointer(o.Type()))
	switch u := o.Type().Underlying().(type) {
	case *types.Struct:
		kind = "struct"
		for f := range u.Fields() {
			if f.Exported() {
				lines = append(lines, name+"."+f.Name()+" "+spell(f.Type()))
			}
		}
	case *types.Interface: // one more method would break those who implement it
		kind, receiver = fmt.Sprintf("interface of %d", u.NumMethods()), o.Type()
	default:
		kind = spell(u)
	}
	for m := range types.NewMethodSet(receiver).Methods() {
		if m.Obj().Exported() {
			lines = append(lines, name+"."+m.Obj().Name()+" "+spell(m.Type()))
		}
	}
	return append(lines, name+" type "+kind)
}

// spell leaves out the names of a function's parameters, which no caller relies on.
func spell(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		unnamed := func(named *types.Tuple) *types.Tuple {
			var all []*types.Var
			for v := range named.Variables() {
				all = append(all, types.NewParam(token.NoPos, nil, "", v.Type()))
			}
			return types.NewTuple(all...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}
