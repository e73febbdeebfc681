package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// survey is what the source says of itself.
type survey struct {
	overview
	// id tells this source's notes at the target from another's.
	id          string
	definitions definitions
	queues      []queueInfo
	// hashed has the queues behind a hash exchange, with its name.
	hashed map[place]string
	// caught has the queues whose delivery limit cannot be lifted, but only dead-letters.
	caught           map[place]bool
	deadLetterRoutes map[place]deadLetterRoute
	nodes            []struct {
		Name    string
		Running bool
		Plugins []string `json:"enabled_plugins"`
	}
	// ports are those of listeners that came without one.
	ports       []int
	exchanges   []exchangeInfo
	connections []struct {
		User, Protocol string
		Mechanism      string `json:"auth_mechanism"`
	}
	// amqpFault says why amqp cannot be used.
	amqp      address
	amqpFault error
}

type overview struct {
	Product       string `json:"product_name"`
	Version       string `json:"product_version"`
	RabbitVersion string `json:"rabbitmq_version"`
	Cluster       string `json:"cluster_name"`
	Node          string
	Listeners     []listener
	NoStatistics  bool   `json:"disable_stats"`
	DefaultType   string `json:"default_queue_type"`
}

// isAtLeast takes a version that it cannot read for the latest.
func (o *overview) isAtLeast(major, minor int) bool {
	var has [2]int
	_, err := fmt.Sscanf(o.RabbitVersion, "%d.%d", &has[0], &has[1])
	return err != nil || slices.Compare(has[:], []int{major, minor}) >= 0
}

type listener struct {
	Node, Protocol string
	Port           json.Number // empty if the source does not say
}

func (l listener) String() string {
	if l.Port == "" {
		return l.Protocol
	}
	return fmt.Sprintf("%s on port %s", l.Protocol, l.Port)
}

func (o *overview) listens(protocol string) bool {
	return slices.ContainsFunc(o.Listeners, func(l listener) bool { return l.Protocol == protocol })
}

// place names a queue or an exchange.
type place struct{ VHost, Name string }

func (p place) String() string { return fmt.Sprintf("%q in vhost %q", p.Name, p.VHost) }

const (
	clusterID = "internal_cluster_id"
	leveret   = "Leveret" // as a product's name
)

func takeSurvey(ctx context.Context, o *Options) (s *survey, err error) {
	s = new(survey)
	if err := o.From.Get(remote.API("overview"), &s.overview); err != nil {
		return nil, explainLogin(o.From, err)
	}
	if err := s.readTopology(o.From); err != nil {
		return nil, explainLogin(o.From, err)
	}
	s.exchanges, err = listExchanges(o.From)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(
		globalParameter(o.From, clusterID, &s.id),
		// RabbitMQ writes [] for a row that has none of the columns, so each list asks for the name.
		o.From.Get(remote.API("nodes").With("columns", "name,running,enabled_plugins"), &s.nodes),
		o.From.Get(remote.API("connections").With("columns", "name,user,protocol,type,auth_mechanism"), &s.connections),
	); err != nil {
		return nil, err
	}
	s.id = cmp.Or(s.id, s.Cluster)
	if o.VHost != "" && s.definitions.find("vhosts", o.VHost) == nil {
		return nil, fmt.Errorf("there is no vhost %q", o.VHost)
	}
	if len(s.Listeners) == 0 {
		s.askForListeners(o.From)
	}
	s.amqp, s.amqpFault = s.amqpAddress(ctx, o)
	if s.amqpFault == nil {
		s.amqpFault = s.tryAMQP(ctx)
	}
	return s, nil
}

// readTopology changes nothing if it fails.
func (s *survey) readTopology(from *remote.Node) error {
	all, err := readDefinitions(from)
	if err != nil {
		return err
	}
	queues, err := s.listQueues(from)
	if err != nil {
		return err
	}
	all.addQueueTypes(queues)
	s.definitions = all
	s.queues = queues
	s.hashed = all.hashedQueues()
	s.deadLetterRoutes = deadLetterRoutes(queues)
	s.caught = all.caughtQueues(queues, s.deadLetterRoutes)
	return nil
}

func explainLogin(n *remote.Node, err error) error {
	if remote.Status(err) != http.StatusUnauthorized {
		return err
	}
	return fmt.Errorf("%s refuses user %q (%w); check the password, and that the user has the tag administrator", n.Where, n.Login().Username(), err)
}

// mayRead goes by the permissions that the source has exported. A user of
// another backend has none there, and a pattern may be beyond Go's: trying tells.
func (s *survey) mayRead() func(place) bool {
	user, patterns := s.amqp.user, map[string]*regexp.Regexp{}
	for _, p := range s.definitions.sections["permissions"] {
		if p.text("user") == user {
			patterns[p.text("vhost")], _ = regexp.Compile(cmp.Or(p.text("read"), "^$"))
		}
	}
	known := s.definitions.find("users", user) != nil
	return func(q place) bool {
		pattern, has := patterns[q.VHost]
		return !known || has && (pattern == nil || pattern.MatchString(q.Name))
	}
}

type exchangeInfo struct {
	place
	Delayed int64 `json:"messages_delayed"`
}

func listExchanges(n *remote.Node) (all []exchangeInfo, err error) {
	err = n.Get(remote.API("exchanges").With("columns", "vhost,name,messages_delayed"), &all)
	return all, err
}
