package relay

// shrunk returns a map's entries in a new one once most have gone, as a map never
// gives memory back. most is the most that it has had.
func shrunk[K comparable, V any](m map[K]V, most *int) map[K]V {
	const notWorthIt = 1024
	*most = max(*most, len(m))
	if *most <= notWorthIt || len(m) > *most/4 {
		return m
	}
	*most = len(m)
	fresh := make(map[K]V, len(m))
	for key, value := range m {
		fresh[key] = value
	}
	return fresh
}
