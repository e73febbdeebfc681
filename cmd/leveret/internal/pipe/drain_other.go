//go:build !linux

package pipe

import (
	"context"
	"io"
)

// watchPipe returns nil: here a writer cannot learn what its reader has read.
func watchPipe(io.Writer) (drained func(context.Context) error, restore func()) { return nil, nil }
