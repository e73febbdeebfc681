package topology

import (
	"fmt"
	"reflect"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// Cluster orders the commands of all nodes.
type Cluster interface {
	vhost.Cluster
	// Submit has every node Apply a proposal. It returns what that gave here,
	// once every node that may serve clients has done the same.
	Submit(proposal []byte) (*Applied, error)
}

// Applied is what a proposal did on this node.
type Applied struct {
	out outcome
	err error
}

// Changes returns what is to be stored.
func (a *Applied) Changes() []vhost.Change { return a.out.Changes }

// proposal carries the settings of its node that a command's effect depends on.
type proposal struct {
	Commands         []named
	All              bool
	DefaultQueueType setting.QueueType
	EventVHost       string
}

// named is a command of a vhost or, with no VHost, of the node. It goes by its
// type's name, so a type that is renamed needs its old name kept here.
type named struct {
	VHost string `cbor:",omitempty"`
	Type  string
	Value []byte
}

var commandTypes = func() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, c := range []Command{
		PutVHost{}, DeleteVHost{}, SetVHostLimits{}, PutUser{}, DeleteUser{}, SetUserLimits{}, SetPermission{}, ClearPermission{},
		SetTopicPermission{}, ClearTopicPermissions{}, SetParameter{}, ClearParameter{}, PauseParameter{}, CountDown{}, PlaceLinks{},
		SetLinkNote{},
	} {
		types[reflect.TypeOf(c).Name()] = reflect.TypeOf(c)
	}
	for _, c := range vhost.Commands() {
		types[reflect.TypeOf(c).Name()] = reflect.TypeOf(c)
	}
	return types
}()

func nameCommand(c Command) named {
	var n named
	var value any = c
	if in, ok := c.(InVHost); ok {
		n.VHost, value = in.VHost, in.Command
	}
	if n.Type, n.Value = reflect.TypeOf(value).Name(), wire.EncodeNilAsEmpty(value); commandTypes[n.Type] == nil {
		panic(fmt.Sprintf("topology: a %T cannot be sent to other nodes", value))
	}
	return n
}

func (n named) command() (Command, error) {
	kind := commandTypes[n.Type]
	if kind == nil {
		return nil, fmt.Errorf("the command %q is of a later release", n.Type)
	}
	value := reflect.New(kind)
	err := wire.Decode(n.Value, value.Interface())
	if c, ok := value.Elem().Interface().(vhost.Command); ok {
		return InVHost{n.VHost, c}, err
	}
	return value.Elem().Interface().(Command), err
}

func (t *Topology) replicate(by string, all bool, commands ...Command) (vhost.Result, error) {
	p := proposal{All: all, DefaultQueueType: t.options.DefaultQueueType, EventVHost: t.options.EventVHost}
	for _, c := range commands {
		p.Commands = append(p.Commands, nameCommand(c))
	}
	applied, err := t.options.Cluster.Submit(wire.Encode(p))
	if err != nil {
		return vhost.Result{}, err
	}
	t.announceAll(applied.out.Events, by)
	return applied.out.Result, applied.err
}

// Apply carries out what a node submitted. It fails only if it cannot read that.
func (t *Topology) Apply(data []byte) (*Applied, error) {
	var p proposal
	err := wire.Decode(data, &p)
	commands := make([]Command, len(p.Commands))
	for i := 0; i < len(commands) && err == nil; i++ {
		commands[i], err = p.Commands[i].command()
	}
	if err != nil {
		return nil, err
	}
	return t.applyReplicated(p, commands), nil
}

// Sweep deletes the queues that lived on a node which is gone. If that is this
// one, it closes the connections, which believe that they still have them.
func (t *Topology) Sweep(queues []*vhost.Queue, here bool) *Applied {
	var commands []Command
	for _, q := range queues {
		commands = append(commands, InVHost{q.VHost().Name(), q.Drop(0)})
	}
	a := t.applyReplicated(proposal{}, commands)
	if here && len(queues) > 0 {
		t.revoke([]Revocation{{CutOff: true}})
	}
	return a
}

func (t *Topology) applyReplicated(p proposal, commands []Command) *Applied {
	a := new(Applied)
	t.order.Lock()
	t.env.DefaultQueueType, t.eventVHost = p.DefaultQueueType, p.EventVHost
	if p.All {
		a.err = t.rehearse(commands)
	}
	if in, alone := onlyInVHost(commands); alone && !p.All {
		a.err = in.apply(t, &a.out) // as it changes no rights, connections need not look theirs up again
	} else if a.err == nil {
		a.err = t.applyAll(&a.out, commands...)
	}
	t.storeCounter(&a.out)
	t.order.Unlock()
	t.tellChanged()
	t.revoke(a.out.revoked)
	return a
}

func onlyInVHost(commands []Command) (in InVHost, ok bool) {
	if len(commands) == 1 {
		in, ok = commands[0].(InVHost)
	}
	return in, ok
}

// LastQueueID returns the highest id that any queue has had.
func (t *Topology) LastQueueID() uint64 {
	t.order.Lock()
	defer t.order.Unlock()
	return uint64(t.lastQueueID)
}

// NamesQueue reports whether a stored key is that of a queue.
func NamesQueue(key string) bool {
	_, inner, _ := splitContentKey(key)
	return inner != "" && (inner[:1] == queueKind || inner[:1] == storageKind)
}
