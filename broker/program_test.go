package broker

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// programDir holds the built program, once a test has asked for it.
var programDir string

func TestMain(m *testing.M) {
	m.Run()
	_ = os.RemoveAll(programDir)
}

var buildProgram = sync.OnceValues(func() (path string, err error) {
	programDir, err = os.MkdirTemp("", "leveret-test")
	if err != nil {
		return "", err
	}
	path = filepath.Join(programDir, "leveret.exe")
	out, err := exec.Command("go", "build", "-o", path, "../cmd/leveret").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building the program: %w\n%s", err, out)
	}
	return path, nil
})

// program returns the path of the leveret command.
func program(t testing.TB) string {
	path, err := buildProgram()
	if err != nil {
		t.Fatal(err)
	}
	return path
}
