package mgmt

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/repair"
	"github.com/leveret/leveret/queue/stream"
)

func offsetRoutes() []route {
	const offsets = " /api/queues/{vhost}/{name}/offsets"
	return []route{
		{pattern: "GET" + offsets, role: auth.Management, handle: onSource("queue", listOffsets)},
		{pattern: "PUT" + offsets + "/{consumer}", role: auth.Management, handle: onSource("queue", putOffset)},
		{pattern: "DELETE" + offsets + "/{consumer}", role: auth.Management, handle: onSource("queue", deleteOffset)},
	}
}

func listOffsets(r *request, s repair.Source) (int, any) {
	offsets, err := s.Queue.Offsets()
	if err != nil {
		return failed(err)
	}
	return list(r, listing.List[stream.Offset]{
		Items: offsets, Place: func(o stream.Offset) (string, string) { return "", o.Name },
		Render: func(o stream.Offset) object.Object {
			return object.Object{"name", o.Name, "offset", o.Next, "lag", o.Lag, "consumers", o.Readers}
		},
	})
}

func putOffset(r *request, s repair.Source) (int, any) {
	var body tablejson.Table
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	to, _ := amqp.Table(body).Get("offset")
	if timestamp, given := amqp.Table(body).Get("timestamp"); given {
		if seconds, ok := amqp.Integer(timestamp); ok && seconds >= 0 {
			to = amqp.Timestamp(seconds)
		}
	}
	if len(body) != 1 || to == nil {
		return badRequest(form.Missing("only an offset, or only a timestamp in seconds"))
	}
	return stored(s.Queue.SetOffset(r.path("consumer"), to))
}

func deleteOffset(r *request, s repair.Source) (int, any) {
	existed, err := s.Queue.ForgetOffset(r.path("consumer"))
	if err == nil && !existed {
		return missing("the stream keeps no offset for '" + r.path("consumer") + "'")
	}
	return changed(existed, err)
}
