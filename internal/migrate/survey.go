package migrate

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/internal/migrate/source"
)

// survey is what the source says of itself.
type survey struct {
	overview
	id          string
	definitions definitions
	queues      []queueInfo
	nodes       []struct {
		Plugins []string `json:"enabled_plugins"`
	}
	exchanges   []exchangeInfo
	connections []struct {
		User, Protocol string
		Mechanism      string `json:"auth_mechanism"`
	}
	amqp      source.Address
	amqpFault error
}

type overview struct {
	Product       string `json:"product_name"`
	Version       string `json:"product_version"`
	RabbitVersion string `json:"rabbitmq_version"`
	Cluster       string `json:"cluster_name"`
	Node          string
	Listeners     []listener
	ExchangeTypes []struct{ Name string } `json:"exchange_types"`
}

type listener struct {
	Node, Protocol string
	Port           json.Number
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
	if s.definitions, err = readDefinitions(o.From); err != nil {
		return nil, explainLogin(o.From, err)
	}
	if s.queues, err = listQueues(o.From); err != nil {
		return nil, err
	}
	if s.exchanges, err = listExchanges(o.From); err != nil {
		return nil, err
	}
	if err := cmp.Or(
		globalParameter(o.From, clusterID, &s.id),
		o.From.Get(remote.API("nodes").With("columns", "enabled_plugins"), &s.nodes),
		o.From.Get(remote.API("connections").With("columns", "user,protocol,type,auth_mechanism"), &s.connections),
	); err != nil {
		return nil, err
	}
	if s.id = cmp.Or(s.id, s.Cluster); o.VHost != "" && s.definitions.find("vhosts", o.VHost) == nil {
		return nil, fmt.Errorf("there is no vhost %q", o.VHost)
	}
	if s.amqp, s.amqpFault = s.amqpAddress(o); s.amqpFault == nil {
		s.amqpFault = s.tryAMQP(ctx)
	}
	return s, nil
}

func explainLogin(n *remote.Node, err error) error {
	if remote.Status(err) != http.StatusUnauthorized {
		return err
	}
	return fmt.Errorf("%s refuses user %q (%w); check the password, and that the user has the tag administrator", n.Where, n.Login().Username(), err)
}

// amqpAddress never goes from TLS to none unasked.
func (s *survey) amqpAddress(o *Options) (a source.Address, err error) {
	login, secure := o.From.Login(), strings.HasPrefix(o.From.Where, "https:") || !s.listens("amqp")
	if o.FromAMQP != "" {
		u, err := url.Parse(o.FromAMQP)
		if err != nil || u.Hostname() == "" || u.Scheme != "amqp" && u.Scheme != "amqps" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
			return a, errors.New("--from-amqp must look like amqp://HOST:5672 or amqps://HOST:5671; the login is that of --from")
		}
		secure = u.Scheme == "amqps"
		a.HostPort = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[bool]string{false: "5672", true: "5671"}[secure]))
	} else {
		protocol := map[bool]string{false: "amqp", true: "amqp/ssl"}[secure]
		for _, l := range s.Listeners {
			if l.Protocol == protocol && (a.HostPort == "" || l.Node == s.Node) {
				a.HostPort = net.JoinHostPort(o.From.Host, l.Port.String())
			}
		}
		if a.HostPort == "" {
			return a, fmt.Errorf("the source lists no %s listener; give its address with --from-amqp", protocol)
		}
	}
	if secure {
		a.TLS = cmp.Or(o.FromTLS, new(tls.Config))
	}
	a.User = login.Username()
	a.Password, _ = login.Password()
	return a, nil
}

// tryAMQP shows that the address is right. That a vhost is closed concerns only its queues.
func (s *survey) tryAMQP(ctx context.Context) error {
	for _, p := range s.definitions.sections["permissions"] {
		if p.text("user") != s.amqp.User {
			continue
		}
		conn, err := source.Dial(ctx, s.amqp, p.text("vhost"))
		if err == nil {
			conn.Close()
		} else if _, refused := errors.AsType[*source.Refusal](err); !refused {
			return fmt.Errorf("%w; --from-amqp gives another address", err)
		}
		break
	}
	return nil
}

// mayRead goes by the permissions that the source has exported. A user of
// another backend has none there, and a pattern may be beyond Go's: trying tells.
func (s *survey) mayRead() func(place) bool {
	user, patterns := s.amqp.User, map[string]*regexp.Regexp{}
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

// queueInfo is a row of the list of queues. RabbitMQ's counts are some seconds
// old, and a new queue has neither those nor its policy.
type queueInfo struct {
	place
	Type       string
	AutoDelete bool `json:"auto_delete"`
	Exclusive  bool
	Arguments  settings
	Policy     settings `json:"effective_policy_definition"`
	Consumers  int
	Messages   int64
	Ready      int64 `json:"messages_ready"`
	Unacked    int64 `json:"messages_unacknowledged"`
	Bytes      int64 `json:"message_bytes"`
	// Dead and Delayed wait where no consumer gets them.
	Dead    int64 `json:"messages_dlx"`
	Delayed int64 `json:"messages_delayed"`
}

// settings also reads [], as which RabbitMQ 3 writes an empty object.
type settings map[string]json.RawMessage

func (s *settings) UnmarshalJSON(text []byte) error {
	if string(text) == "[]" {
		*s = settings{}
		return nil
	}
	return json.Unmarshal(text, (*map[string]json.RawMessage)(s))
}

func listQueues(n *remote.Node) (all []queueInfo, err error) {
	const columns = "vhost,name,type,auto_delete,exclusive,arguments,effective_policy_definition,consumers," +
		"messages,messages_ready,messages_unacknowledged,message_bytes,messages_dlx,messages_delayed"
	err = n.Get(remote.API("queues").With("columns", columns), &all)
	slices.SortFunc(all, func(a, b queueInfo) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return all, err
}

const none = -1

// limit returns the lower of the argument and the policy, or none.
func (q *queueInfo) limit(key string) int64 {
	lowest := int64(none)
	for _, text := range []json.RawMessage{q.Arguments["x-"+key], q.Policy[key]} {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil && n >= 0 && (lowest == none || n < lowest) {
			lowest = n
		}
	}
	return lowest
}

func (q *queueInfo) has(key string) bool { return q.Arguments["x-"+key] != nil || q.Policy[key] != nil }

func (q *queueInfo) isStream() bool { return q.Type == "stream" }

// deliveryLimit errs on the low side: RabbitMQ 3 has no default.
func (q *queueInfo) deliveryLimit() int64 {
	const usual = 20
	if q.Type == "quorum" && !q.has("delivery-limit") {
		return usual
	}
	return q.limit("delivery-limit")
}

// staysBecause is empty unless the queue is one that no import makes.
func (q *queueInfo) staysBecause() string {
	switch {
	case q.Exclusive:
		return "Exclusive queues, which their clients declare again when they connect"
	case strings.HasPrefix(q.Name, "amq."):
		return "Queues that the source named, which their clients declare again"
	case string(q.Arguments["x-internal-purpose"]) == `"federation"`:
		return "Federation's own queues, whose messages are on their way downstream"
	}
	return ""
}

func (o *Options) chooses(q place) bool {
	return (o.VHost == "" || q.VHost == o.VHost) && (o.Queues == nil || o.Queues.MatchString(q.Name))
}
