package crashtest

import (
	"fmt"
	"net/http"
	"strings"
)

// previewing asks about edits that would empty its queue, so the audit would miss whatever a preview removed.
var previewing = Row{
	Name: "keeping to a preview", Delicate: true,
	queues:  []queue{{name: "previewed", alsoLeaves: []string{"moved"}, elsewhere: []string{"previewed.aside"}, roams: true, keepsAll: true, repeatsInCluster: true}},
	clients: []session{(*worker).moveAsPreviewed},
}

func (w *worker) moveAsPreviewed() error {
	from, to := "previewed", "previewed.aside"
	if w.oneIn(2) {
		from, to = to, from
	}
	if err := w.Do(http.MethodPost, "queues/%2F/"+from+"/preview", object{"arguments": object{"x-message-ttl": 0}}); err != nil {
		return err
	}
	order := object{"all": true, "limit": 10, "reverse": w.oneIn(2), "to": object{"queue": to}, "preview": true}
	var preview struct {
		ID   string
		Done int
	}
	if _, err := w.Ask(http.MethodPost, "queues/%2F/"+from+"/messages/move", order, &preview); err != nil {
		return err
	}
	delete(order, "preview")
	order["preview_id"] = preview.ID
	done, err := w.repair(from+"/messages/move", order)
	if hasStatus(err, http.StatusBadRequest) && strings.Contains(err.Error(), "preview it again") {
		return nil // the lead has moved, which needs no fault
	}
	if err == nil && done > preview.Done {
		return fmt.Errorf("%d messages were moved, after a preview of %d", done, preview.Done)
	}
	return err
}
