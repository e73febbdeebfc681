package topology

import (
	"maps"
	"slices"
)

// CommandNames returns those by which nodes send each other commands, for a test that wants each of them used.
func CommandNames() []string { return slices.Sorted(maps.Keys(commandTypes)) }
