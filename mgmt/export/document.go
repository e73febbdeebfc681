// Package export reads and writes RabbitMQ's definitions files: a node's
// users, vhosts, permissions, policies, parameters, queues, exchanges and
// bindings as JSON. An import only adds and changes, and is all or nothing.
package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/vhost/setting"
)

// Document is a definitions file. That of one vhost has no users, vhosts,
// permissions or global parameters, and its entries name no vhost.
type Document struct {
	preamble
	Queues    []queue    `json:"queues"`
	Exchanges []exchange `json:"exchanges"`
	Bindings  []binding  `json:"bindings"`
}

// preamble is all of a Document that comes before its long sections.
type preamble struct {
	RabbitVersion   string `json:"rabbit_version"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	ProductName     string `json:"product_name"`
	ProductVersion  string `json:"product_version"`
	Format          string `json:"rabbitmq_definition_format"`
	Cluster         string `json:"original_cluster_name,omitempty"`
	VHost           string `json:"original_vhost_name,omitempty"`
	Explanation     string `json:"explanation"`
	// These three describe the one vhost. As on RabbitMQ, an import leaves them.
	Metadata    any `json:"metadata,omitempty"`
	Description any `json:"description,omitempty"`
	Limits      any `json:"limits,omitempty"`

	LeftOut []string `json:"left_out,omitzero"`

	Users            []user            `json:"users,omitzero"`
	VHosts           []virtualHost     `json:"vhosts,omitzero"`
	Permissions      []permission      `json:"permissions,omitzero"`
	TopicPermissions []topicPermission `json:"topic_permissions,omitzero"`
	Parameters       []parameter       `json:"parameters"`
	GlobalParameters []globalParameter `json:"global_parameters,omitzero"`
	Policies         []policy          `json:"policies"`
}

// entry is an element of a section. In its fields' tags, "needed" marks a key
// that must be given, and "secret" a value that no report may show.
type entry interface {
	// String tells the entry from all others.
	String() string
}

type user struct {
	Name      string         `json:"name" is:"needed"`
	Password  *string        `json:"password,omitempty" is:"secret"`
	Hash      *string        `json:"password_hash" is:"secret"`
	Algorithm string         `json:"hashing_algorithm"`
	Tags      tablejson.Tags `json:"tags"`
	Limits    limits         `json:"limits"`
}

type virtualHost struct {
	Name             string         `json:"name" is:"needed"`
	Description      *string        `json:"description"`
	Tags             tablejson.Tags `json:"tags"`
	Metadata         metadata       `json:"metadata"`
	DefaultQueueType *string        `json:"default_queue_type,omitempty"`
	Tracing          *bool          `json:"tracing,omitempty"`
	Limits           limits         `json:"limits,omitempty"`
}

type metadata struct {
	Description      *string        `json:"description"`
	Tags             tablejson.Tags `json:"tags"`
	DefaultQueueType *string        `json:"default_queue_type,omitempty"`
	Protected        *bool          `json:"protected_from_deletion,omitempty"`
}

type permission struct {
	User      string `json:"user" is:"needed"`
	VHost     string `json:"vhost" is:"needed"`
	Configure string `json:"configure" is:"needed"`
	Write     string `json:"write" is:"needed"`
	Read      string `json:"read" is:"needed"`
}

type topicPermission struct {
	User     string `json:"user" is:"needed"`
	VHost    string `json:"vhost" is:"needed"`
	Exchange string `json:"exchange" is:"needed"`
	Write    string `json:"write" is:"needed"`
	Read     string `json:"read" is:"needed"`
}

// RabbitMQ keeps these two among the parameters.
const (
	operatorPolicyComponent = "operator_policy"
	limitsComponent         = "vhost-limits"
)

type parameter struct {
	VHost     string          `json:"vhost,omitempty"`
	Component string          `json:"component" is:"needed"`
	Name      string          `json:"name" is:"needed"`
	Value     json.RawMessage `json:"value" is:"needed secret"`
	// Paused is Leveret's own, and RabbitMQ ignores it.
	Paused bool `json:"paused,omitempty"`
}

type globalParameter struct {
	Name  string          `json:"name" is:"needed"`
	Value json.RawMessage `json:"value" is:"needed secret"`
}

type policy struct {
	VHost string `json:"vhost,omitempty"`
	Name  string `json:"name" is:"needed"`
	policyRule
}

type policyRule struct {
	Pattern    string          `json:"pattern" is:"needed"`
	ApplyTo    string          `json:"apply-to"`
	Definition tablejson.Table `json:"definition" is:"needed"`
	Priority   int64           `json:"priority"`
}

type queue struct {
	Name       string          `json:"name" is:"needed"`
	VHost      string          `json:"vhost,omitempty"`
	Type       string          `json:"type,omitempty"` // only rabbitmqctl writes it
	Durable    bool            `json:"durable"`
	AutoDelete bool            `json:"auto_delete"`
	Exclusive  bool            `json:"exclusive,omitempty"`
	Arguments  tablejson.Table `json:"arguments"`
	// These two are Leveret's own. Edited names the arguments that an edit has
	// set or removed, and BeforeEdits has those of them that were declared.
	Edited      []string        `json:"edited,omitempty"`
	BeforeEdits tablejson.Table `json:"before_edits,omitempty"`

	// sources is set by an export.
	sources setting.Sources
}

type exchange struct {
	Name       string          `json:"name" is:"needed"`
	VHost      string          `json:"vhost,omitempty"`
	Type       string          `json:"type" is:"needed"`
	Durable    bool            `json:"durable"`
	AutoDelete bool            `json:"auto_delete"`
	Internal   bool            `json:"internal"`
	Arguments  tablejson.Table `json:"arguments"`
}

type binding struct {
	Source          string          `json:"source" is:"needed"`
	VHost           string          `json:"vhost,omitempty"`
	Destination     string          `json:"destination" is:"needed"`
	DestinationType string          `json:"destination_type" is:"needed"`
	Key             string          `json:"routing_key"`
	Arguments       tablejson.Table `json:"arguments"`
}

func (q *queue) setDefaults()      { q.Durable = true }
func (x *exchange) setDefaults()   { x.Durable = true }
func (p *policyRule) setDefaults() { p.ApplyTo = "all" }

func (u user) String() string        { return named("user", u.Name, "") }
func (v virtualHost) String() string { return named("vhost", v.Name, "") }
func (p permission) String() string  { return named("permission of user", p.User, p.VHost) }
func (p parameter) String() string {
	return named(fmt.Sprintf("%q parameter", p.Component), p.Name, p.VHost)
}
func (p globalParameter) String() string { return named("global parameter", p.Name, "") }
func (p policy) String() string          { return named("policy", p.Name, p.VHost) }
func (q queue) String() string           { return named("queue", q.Name, q.VHost) }
func (x exchange) String() string        { return named("exchange", x.Name, x.VHost) }

func (p topicPermission) String() string {
	return named(fmt.Sprintf("topic permission of user %q for exchange", p.User), p.Exchange, p.VHost)
}

func (b binding) String() string {
	kind := "queue"
	if b.DestinationType == "exchange" {
		kind = "exchange"
	}
	text := fmt.Sprintf("binding of exchange %q to %s %q with", b.Source, kind, b.Destination)
	if len(b.Arguments) > 0 {
		text += fmt.Sprintf(" arguments %s and", encode(b.Arguments))
	}
	return named(text+" key", b.Key, b.VHost)
}

func named(kind, name, vhost string) string {
	if vhost == "" {
		return fmt.Sprintf("%s %q", kind, name)
	}
	return fmt.Sprintf("%s %q in vhost %q", kind, name, vhost)
}

// encode is for this package's own values, which always encode.
func encode(value any) json.RawMessage {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return json.RawMessage(strings.TrimSuffix(text.String(), "\n"))
}

// limits also reads [], as which RabbitMQ writes an empty object.
type limits map[string]int64

func (l *limits) UnmarshalJSON(text []byte) error {
	var table tablejson.Table
	if err := table.UnmarshalJSON(text); err != nil {
		return errors.New("an object of integers is needed")
	}
	*l = limits{}
	for _, field := range table {
		n, ok := field.Value.(int64)
		if !ok {
			var written map[string]json.RawMessage
			_ = json.Unmarshal(text, &written) // it has just been read as an object
			return fmt.Errorf("the limit %q must be an integer, not %.40s", field.Name, written[field.Name])
		}
		(*l)[field.Name] = n
	}
	return nil
}
