package diagnose

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/vhost"
)

const leftoverAdvice = "It keeps trying. If that broker is gone for good, use leveret ctl forget_leftovers."

// linkItems speaks of an upstream once, however many of its links fail. links are in order.
func linkItems(links []link.Status, hosts []*vhost.VHost) (items []Item) {
	shown := namesOf(hosts)
	for _, s := range links {
		kind, subject := "shovel", "The shovel"
		if s.Kind != link.Shovel {
			kind, subject = "upstream", fmt.Sprintf("The link to the %s %q", s.Kind, s.Target)
		}
		f := Finding{"link_down", Warning, subject + " is down: " + s.Error, "Check the other broker and the link's settings, or pause the link."}
		if s.State == link.Blocked {
			f = Finding{"link_blocked", Warning, subject + " holds messages back: " + s.Error, "Make room or a route for them at its target."}
		}
		if s.State == link.Deleting {
			f = Finding{"link_leftover", Warning, subject + " is deleted, and " + s.Error, leftoverAdvice}
		}
		if reason := s.Details[link.DetailStranded]; reason != "" && shown[s.VHost] {
			items = append(items, Item{Finding{"link_leftover", Warning, subject + " " + reason, leftoverAdvice}, kind, s.VHost, s.Name})
		}
		if shown[s.VHost] && s.Error != "" && s.State != link.Running && s.State != link.Paused {
			items = append(items, Item{f, kind, s.VHost, s.Name})
		}
	}
	return slices.CompactFunc(items, Item.repeats)
}
