package session

import (
	"strings"

	"github.com/leveret/leveret/vhost"
)

// do carries out a command with the principal's rights.
func (s *Session) do(c vhost.Command) (vhost.Result, error) {
	return s.vhost.DoAs(s.rights().grant, c)
}

// DeclareExchange makes an exchange, or checks that it is as declared. With passive it only checks that it exists.
func (s *Session) DeclareExchange(d vhost.DeclareExchange, passive bool) (err error) {
	if passive {
		err = s.vhost.CheckExchange(d.Name)
	} else {
		_, err = s.do(d)
	}
	s.noteDeclaration(vhost.End{Name: d.Name, IsExchange: true}, passive, err)
	return err
}

// DeleteExchange deletes an exchange, if it is there.
func (s *Session) DeleteExchange(name string, ifUnused bool) error {
	_, err := s.do(vhost.DeleteExchange{Name: name, IfUnused: ifUnused})
	return err
}

// Bind adds a binding.
func (s *Session) Bind(b vhost.Binding) error {
	_, err := s.do(vhost.Bind{Binding: b, Owner: s.ownerAt(b)})
	return err
}

// Unbind removes a binding, if it is there.
func (s *Session) Unbind(b vhost.Binding) error {
	_, err := s.do(vhost.Unbind{Binding: b, Owner: s.ownerAt(b)})
	return err
}

// ownerAt returns no one for a binding to an exchange, as only queues are exclusive.
func (s *Session) ownerAt(b vhost.Binding) vhost.Owner {
	if b.ToExchange {
		return 0
	}
	return s.owner
}

// DeclaredQueue is the answer to a declaration.
type DeclaredQueue struct {
	Name      string
	Ready     int64
	Consumers int
}

// DeclareQueue makes a queue, or checks that it is as declared. With passive it only
// checks that it exists. The session fills in d's Owner and GeneratedName.
func (s *Session) DeclareQueue(d vhost.DeclareQueue, passive bool) (DeclaredQueue, error) {
	if strings.HasPrefix(d.Name, vhost.ReplyQueue) {
		return DeclaredQueue{Name: d.Name, Consumers: 1}, s.vhost.CheckReplier(d.Name)
	}
	for {
		result, err := s.findOrMakeQueue(d, passive)
		s.noteDeclaration(vhost.End{Name: d.Name}, passive, err)
		if err != nil {
			return DeclaredQueue{}, err
		}
		status := result.Queue.Declared()
		wasOnItsWayOut := result.Existed && result.Queue.Deleted()
		if !wasOnItsWayOut {
			return DeclaredQueue{Name: result.Queue.Name(), Ready: status.Ready, Consumers: status.Consumers}, nil
		}
	}
}

func (s *Session) findOrMakeQueue(d vhost.DeclareQueue, passive bool) (vhost.Result, error) {
	if passive {
		q, err := s.vhost.Queue(d.Name, s.owner)
		return vhost.Result{Queue: q, Existed: true}, err
	}
	d.Owner = s.owner
	d.GeneratedName = randomName("amq.gen-")
	s.ownsQueues = s.ownsQueues || d.Exclusive
	return s.do(d)
}

// DeleteQueue deletes a queue, if it is there, and returns how many messages went with it.
func (s *Session) DeleteQueue(name string, ifUnused, ifEmpty bool) (messages int64, err error) {
	result, err := s.do(vhost.DeleteQueue{Name: name, IfUnused: ifUnused, IfEmpty: ifEmpty, Owner: s.owner})
	return result.Messages, err
}

// ReadableQueue returns a queue that the client may consume, get from and purge.
func (s *Session) ReadableQueue(name string) (*vhost.Queue, error) {
	return s.vhost.ReadableQueue(s.rights().grant, name, s.owner)
}
