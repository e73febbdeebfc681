package diagnose

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/vhost"
)

const leftoverAdvice = "It keeps trying. If that broker is gone for good, use leveret ctl forget_leftovers."

const backlogAdvice = leftoverAdvice + " To delete the messages that wait there, use leveret ctl purge_leftovers."

const lostAdvice = "Set it again, and it goes on. To leave its queue where it is, use leveret ctl forget_leftovers."

// linkConcerns are the details of a link's status that need attention.
var linkConcerns = []struct{ detail, code, advice string }{
	{link.DetailStranded, "link_leftover", leftoverAdvice},
	{link.DetailShared, "link_shared", "If another broker has the same cluster name, give it its own, and then delete its upstream and set it again."},
	{link.DetailSkipped, "link_skipped", "Give the stream a longer retention. Restarting the shovel ends this notice."},
}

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
			if s.Kind == link.Exchange {
				f.Advice = backlogAdvice
			}
		}
		if s.Details[link.DetailLost] != "" {
			f = Finding{"link_leftover", Warning, subject + " does not run: " + s.Error, lostAdvice}
		}
		for _, concern := range linkConcerns {
			if text := s.Details[concern.detail]; text != "" && shown[s.VHost] {
				items = append(items, Item{Finding{concern.code, Warning, subject + " " + text, concern.advice}, kind, s.VHost, s.Name})
			}
		}
		if shown[s.VHost] && s.Error != "" && s.State != link.Running && s.State != link.Paused {
			items = append(items, Item{f, kind, s.VHost, s.Name})
		}
	}
	return slices.CompactFunc(items, Item.repeats)
}
