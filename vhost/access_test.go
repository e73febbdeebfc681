package vhost_test

import (
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

// limited may do all but one thing, and use only routing keys that start with "own".
type limited struct {
	right vhost.Right
	name  string
}

func (limited) Name() string { return "ann" }

func (l limited) May(right vhost.Right, name string) bool { return right != l.right || name != l.name }

func (limited) TopicKeys(vhost.Right, string) func(string) bool {
	return func(key string) bool { return strings.HasPrefix(key, "own") }
}

func TestEachCommandNeedsItsRights(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("q", "x-dead-letter-exchange", "x"), exchange("x", "topic"))
		newKey := vhost.EditQueue{Name: "q", Arguments: table("x-dead-letter-routing-key", "k")}
		for _, c := range []struct {
			command vhost.Command
			lacks   limited
		}{
			{declare("new"), limited{vhost.Configure, "new"}},
			{declare("new", "x-dead-letter-exchange", "x"), limited{vhost.Write, "x"}},
			{declare("new", "x-dead-letter-exchange", ""), limited{vhost.Write, "amq.default"}},
			{exchange("new", "direct", "alternate-exchange", "x"), limited{vhost.Read, "new"}},
			{newKey, limited{vhost.Read, "q"}},
			{newKey, limited{vhost.Write, "x"}},
			{bind("x", "q", "own"), limited{vhost.Read, "x"}},
			{unbind("x", "q", "own"), limited{vhost.Write, "q"}},
			{vhost.DeleteQueue{Name: "q"}, limited{vhost.Configure, "q"}},
			{vhost.DeleteExchange{Name: "x"}, limited{vhost.Configure, "x"}},
		} {
			_, err := n.DoAs(c.lacks, c.command)
			n.wantError(err, amqp.AccessRefused, c.lacks.right.String()+" access to")
			n.wantError(err, amqp.AccessRefused, "'"+c.lacks.name+"'")
		}

		// A diversion that is in force needs no right.
		_, err := n.DoAs(limited{vhost.Write, "x"}, declare("q", "x-dead-letter-exchange", "x"))
		n.must(err)
	})
}

func TestAPublishNeedsItsRights(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(exchange("x", "topic"))
		who := limited{vhost.Write, "secret"}
		_, err := n.route(who, content("x", "own.key", ""))
		n.must(err)
		_, err = n.route(who, content("x", "other.key", ""))
		n.wantError(err, amqp.AccessRefused, "topic 'other.key'")
		_, err = n.route(who, content(vhost.TraceExchange, "own", ""))
		n.wantError(err, amqp.AccessRefused, "internal")
		_, err = n.route(who, content("secret", "", "")) // which does not exist
		n.wantError(err, amqp.AccessRefused, "exchange 'secret'")
	})
}
