package queue

import "math"

// noPrefetch is the Prefetch of a consumer that may hold any number of deliveries.
const noPrefetch = math.MaxInt

// Credit is the one rule for whether a consumer takes another delivery. A protocol
// gives credit by a prefetch, which each settlement renews, or by grants, which
// only the next grant renews, or by both.
//
// The client's session keeps the Credit that decides. A queue, and its leader in a
// cluster, follow it with a copy, so as not to offer what would be refused.
type Credit struct {
	// Prefetch is the most that it may hold. With 0 it takes nothing.
	Prefetch int
	// Held is the deliveries that it has not settled.
	Held int
	// Granted is how many more it takes. That counts only with ByGrants.
	Granted  int
	ByGrants bool
}

// Covers reports whether the consumer takes one more delivery, after so many
// that are on their way to it: those are Held already, but have not used up a grant.
func (c *Credit) Covers(onTheirWay int) bool {
	return c.Held < c.Prefetch && (!c.ByGrants || onTheirWay < c.Granted)
}

// Use counts deliveries that have reached the client against its grant.
func (c *Credit) Use(count int) { c.Granted = max(c.Granted-count, 0) }

// PrefetchOf returns the Prefetch for what a consumer has asked, where 0 is no limit.
func PrefetchOf(asked int, noAck bool) int {
	if noAck || asked == 0 {
		return noPrefetch
	}
	return asked
}
