package persist

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
)

// DefaultCompression is the codec of a store that names none.
const DefaultCompression = "none"

// Each block names its own codec, so the choice can change at any start.
var codecs = map[string]*sstable.CompressionProfile{
	"none": sstable.NoCompression, "snappy": sstable.SnappyCompression, "minlz": sstable.MinLZCompression, "zstd": sstable.ZstdCompression,
}

// Codecs returns the names that Options.Compression takes.
func Codecs() []string { return slices.Sorted(maps.Keys(codecs)) }

func compress(options *pebble.Options, codec string) error {
	profile := codecs[cmp.Or(codec, DefaultCompression)]
	if profile == nil {
		return fmt.Errorf("the compression must be one of %s, not %q", strings.Join(Codecs(), ", "), codec)
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.UniformDBCompressionSettings(profile) })
	return nil
}
