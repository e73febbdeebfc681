package cluster

import (
	"errors"
	"testing"
)

func TestNodesThatKnowEachOtherAtDifferentAddressesChooseOneFounder(t *testing.T) {
	names := []string{"rabbit@b", "rabbit@a", "rabbit@c"}
	for viewer := range names {
		var peers []enquiryAnswer
		for i, name := range names {
			address := "mq." + name
			if i == viewer {
				address = "3f2a" // as its own hosts file has it
			}
			peers = append(peers, enquiryAnswer{Name: name, address: address})
		}
		if chosen, err := chooseFounder(peers); err != nil || chosen.Name != "rabbit@a" {
			t.Errorf("%s chooses %q: %v", names[viewer], chosen.Name, err)
		}
	}
}

func TestANodeAtTwoAddressesDoesNotCountTwice(t *testing.T) {
	peers := []enquiryAnswer{{Name: "a", address: "x"}, {Name: "b", address: "y"}, {Name: "a", address: "z"}}
	if _, err := chooseFounder(peers); !errors.As(err, new(notYet)) {
		t.Errorf("got %v", err)
	}
}
