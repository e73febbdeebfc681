package crashtest

import "math/rand/v2"

// Row is one thing that clients or operators do.
type Row struct {
	Name string
	// queues are declared once. Any publisher may send to them, and the audit
	// wants in them all that was promised and nothing else.
	queues []queue
	// declare makes whatever else the row needs, after its queues.
	declare func(*declarer) error
	clients []session
	// prepare comes before the audit of the queues, and check after it.
	prepare, check func(*audit) error

	always bool
	// Delicate says that its clients tell Site.Delicate of their moments.
	Delicate bool
	rarity   int  // a dear row is chosen so many times less often
	timed    bool // it needs clocks that agree
	allows   allowance
}

// Rows is all that a load can be made of.
var Rows = []*Row{
	&confirming, &largeBodies, &transactions, &httpMessages, &importing,
	&workers, &noAck, &singleActive, &exclusiveConsumer, &timingOut, &stuckConsumer, &halfSent, &directReplies,
	&priorities, &expiry, &queueTTL, &maxLength, &maxBytes, &refusing, &deliveryLimit, &inertSettings,
	&purging, &bulkPurging, &delaying, &relaying, &retrying, &deduplication, &streams, &streamRetention,
	&fanout, &wideFanout, &keyExchanges, &choosingExchanges, &exchangeChains,
	&subscribers, &autoDelete, &transientQueues, &expiringQueues,
	&churn, &bindingElsewhere, &linearizable, &conditionalDeletes,
	&exchangeShovel, &shovelledStream, &wornMessages,
	&shovels, &federatedExchange, &federatedQueue, &moving, &previewing, &forecasting, &forgetting, &replaying, &deleting,
	&edits, &tenants, &definitions, &watching,
	&books, &parking, &abandonedDelays,
}

// Choose returns a random subset of Rows, of about the given size.
func Choose(random *rand.Rand, size int, clocksAgree bool) (chosen []*Row) {
	for _, row := range Rows {
		drawn := random.IntN(len(Rows)*max(row.rarity, 1)) < size
		if row.always || drawn && (clocksAgree || !row.timed) {
			chosen = append(chosen, row)
		}
	}
	return chosen
}

// IsDear reports whether the row moves many megabytes.
func (r *Row) IsDear() bool { return r.rarity > 1 }

func (r *Row) String() string { return r.Name }
