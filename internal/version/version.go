// Package version says which build this is.
package version

import "runtime/debug"

// RabbitMQ is the release whose behaviour Leveret follows. Clients that
// choose features by version are told this one.
const RabbitMQ = "4.2.0"

const module = "github.com/leveret/leveret"

// Leveret returns the module's version as the Go tool stamped it, or "devel".
func Leveret() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}

// WithCommit is Leveret, and the commit if the program was built in a clone.
// Built from a module, it has a tag or a version that ends in the commit.
func WithCommit() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return Leveret() + ", commit " + s.Value
			}
		}
	}
	return Leveret()
}
