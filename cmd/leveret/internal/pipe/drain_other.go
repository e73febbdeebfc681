//go:build !linux

package pipe

import (
	"context"
	"io"
	"os"
)

// watchReader returns nil: here a writer cannot learn what its reader has read.
func watchReader(*os.File) (drained func(context.Context) error, restore func()) { return nil, nil }

// readWithoutTaking returns in as it is. Only Linux can, and only there does consume wait for its reader.
func readWithoutTaking(_ context.Context, in io.Reader, _ func() error) io.Reader { return in }
