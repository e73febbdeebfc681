package topology

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// This file is how commands enter a cluster's log, where other releases read them.
// A Go type may be renamed, but its name here never changes. Nor does the name of a
// field, which is in its tag, or else its Go name.

// commandTypes has every command that a node can send to the others.
var commandTypes = map[string]reflect.Type{
	// The first level's, of a node.
	"PutVHost":              reflect.TypeFor[PutVHost](),
	"DeleteVHost":           reflect.TypeFor[DeleteVHost](),
	"SetVHostLimits":        reflect.TypeFor[SetVHostLimits](),
	"PutUser":               reflect.TypeFor[PutUser](),
	"DeleteUser":            reflect.TypeFor[DeleteUser](),
	"SetUserLimits":         reflect.TypeFor[SetUserLimits](),
	"SetPermission":         reflect.TypeFor[SetPermission](),
	"ClearPermission":       reflect.TypeFor[ClearPermission](),
	"SetTopicPermission":    reflect.TypeFor[SetTopicPermission](),
	"ClearTopicPermissions": reflect.TypeFor[ClearTopicPermissions](),
	"SetParameter":          reflect.TypeFor[SetParameter](),
	"ClearParameter":        reflect.TypeFor[ClearParameter](),
	"PauseParameter":        reflect.TypeFor[PauseParameter](),
	"CountDown":             reflect.TypeFor[CountDown](),
	"PlaceLinks":            reflect.TypeFor[PlaceLinks](),

	// The first level's, of a vhost.
	"DeclareQueue":     reflect.TypeFor[vhost.DeclareQueue](),
	"DeleteQueue":      reflect.TypeFor[vhost.DeleteQueue](),
	"DropQueue":        reflect.TypeFor[vhost.DropQueue](),
	"EditQueue":        reflect.TypeFor[vhost.EditQueue](),
	"ReleaseOwner":     reflect.TypeFor[vhost.ReleaseOwner](),
	"DeclareExchange":  reflect.TypeFor[vhost.DeclareExchange](),
	"DeleteExchange":   reflect.TypeFor[vhost.DeleteExchange](),
	"DropExchange":     reflect.TypeFor[vhost.DropExchange](),
	"Bind":             reflect.TypeFor[vhost.Bind](),
	"Unbind":           reflect.TypeFor[vhost.Unbind](),
	"SetPolicy":        reflect.TypeFor[vhost.SetPolicy](),
	"DeletePolicy":     reflect.TypeFor[vhost.DeletePolicy](),
	"AddEventExchange": reflect.TypeFor[vhost.AddEventExchange](),

	// The second level's.
	"SetLinkNote": reflect.TypeFor[SetLinkNote](),
}

// commandNames is commandTypes the other way round.
var commandNames = func() map[reflect.Type]string {
	names := map[reflect.Type]string{}
	for name, goType := range commandTypes {
		names[goType] = name
	}
	return names
}()

// CommandNames returns those by which nodes send each other commands, for a test that wants each of them used.
func CommandNames() []string { return slices.Sorted(maps.Keys(commandTypes)) }

// proposal is what a node submits.
type proposal struct {
	Commands     []namedCommand `cbor:"Commands"`
	AllOrNothing bool           `cbor:"All"`
	// These are settings of that node, on which a command's effect depends.
	DefaultQueueType setting.QueueType `cbor:"DefaultQueueType"`
	EventVHost       string            `cbor:"EventVHost"`
}

// namedCommand is a command of a vhost or, with no VHost, of the node.
type namedCommand struct {
	VHost  string `cbor:"VHost,omitempty"`
	Name   string `cbor:"Type"`
	Fields []byte `cbor:"Value"`
}

func nameCommand(c Command) namedCommand {
	var named namedCommand
	var fields any = c
	if in, ok := c.(InVHost); ok {
		named.VHost = in.VHost
		fields = in.Command
	}
	named.Name = commandNames[reflect.TypeOf(fields)]
	if named.Name == "" {
		panic(fmt.Sprintf("topology: a %T cannot be sent to other nodes", fields))
	}
	// A nil pointer leaves a value alone, so one to a nil list must not become that.
	named.Fields = wire.EncodeNilAsEmpty(fields)
	return named
}

func (named namedCommand) command() (Command, error) {
	goType := commandTypes[named.Name]
	if goType == nil {
		return nil, fmt.Errorf("the command %q is of a later release", named.Name)
	}
	pointer := reflect.New(goType)
	if err := wire.Decode(named.Fields, pointer.Interface()); err != nil {
		return nil, err
	}
	decoded := pointer.Elem().Interface()
	if c, ok := decoded.(vhost.Command); ok {
		return InVHost{VHost: named.VHost, Command: c}, nil
	}
	return decoded.(Command), nil
}

func decodeProposal(data []byte) (proposal, []Command, error) {
	var p proposal
	if err := wire.Decode(data, &p); err != nil {
		return p, nil, err
	}
	var commands []Command
	for _, named := range p.Commands {
		c, err := named.command()
		if err != nil {
			return p, nil, err
		}
		commands = append(commands, c)
	}
	return p, commands, nil
}
