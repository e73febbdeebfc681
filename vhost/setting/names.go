package setting

import "slices"

// Names returns all arguments of queues and exchanges, and all policy keys, for a test that wants each of them used.
func Names() (names []string) {
	for _, s := range rows {
		if s.has(byArgument) {
			names = append(names, s.argument())
		}
		if s.has(byPolicy | byOperator) {
			names = append(names, s.key)
		}
	}
	for _, s := range exchangeRows {
		names = append(names, s.argument())
	}
	slices.Sort(names)
	return slices.Compact(names)
}
