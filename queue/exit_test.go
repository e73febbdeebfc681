package queue

import (
	"testing"

	"github.com/leveret/leveret/persist/record"
)

func TestOnlyTheFourDeathsHaveANameAndItIsRabbitMQs(t *testing.T) {
	want := map[record.State]string{
		record.Rejected: "rejected", record.Expired: "expired", record.Overflowed: "maxlen", record.OverDelivered: "delivery_limit",
	}
	for state := record.Ready; state <= record.Retrying; state++ {
		equal(t, "name", DeathName(state), want[state])
	}
}
