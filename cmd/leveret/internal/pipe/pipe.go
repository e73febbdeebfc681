// Package pipe is leveret publish and leveret consume: messages to and from
// lines of text, on any AMQP 0-9-1 broker.
package pipe

import (
	"context"
	"errors"
	"fmt"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology/linkspec"
)

// Place is a queue, or an exchange and a routing key, on a broker.
type Place struct {
	URL, Queue           string
	Exchange, RoutingKey *string // nil if not given
	// JSON has each line be an object, in place of a body.
	JSON bool
	// mustExist keeps a missing Queue from being declared.
	mustExist bool
}

type session struct {
	*client.Channel
	conn *dial.Conn
}

func (p Place) open(ctx context.Context, name string) (*session, error) {
	if p.Queue != "" && (p.Exchange != nil || p.RoutingKey != nil) {
		return nil, errors.New("--queue cannot go with --exchange or --routing-key")
	}
	for _, text := range []*string{&p.Queue, p.Exchange, p.RoutingKey} {
		if text != nil && len(*text) > amqp.MaxShortString {
			return nil, fmt.Errorf("%.20q… is longer than %d bytes", *text, amqp.MaxShortString)
		}
	}
	uri, err := linkspec.ParseURI(p.URL)
	if err != nil {
		return nil, fmt.Errorf("--url %w", err)
	}
	s := new(session)
	s.conn, err = dial.Dialer{}.Dial(ctx, name, []linkspec.URI{uri})
	if err != nil {
		return nil, err
	}
	if p.Queue != "" && !p.mustExist {
		err = s.findOrDeclare(p.Queue)
	}
	if err == nil {
		s.Channel, err = s.conn.Channel()
	}
	if err != nil {
		s.conn.Cut()
		return nil, err
	}
	return s, nil
}

// findOrDeclare leaves a queue that is there as it is, whatever its arguments.
func (s *session) findOrDeclare(queue string) error {
	_, err := s.conn.Inspect(queue)
	if !dial.IsMissing(err) {
		return err
	}
	return s.conn.Do(&amqp.QueueDeclare{Queue: queue, Durable: true})
}
