package ctl

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

func diagnosisVerbs() []verb {
	stuckAfter := []option{{"stuck-after", "", "N", "the milliseconds after which a silent consumer is stuck (default: 60000)"}}
	common := append(plain("vhost user=sender.user connection=sender.name client_name=sender.client_name count"), derived("last", "last_at", timeText))
	return []verb{
		{name: "list_attention", about: "say what needs attention, in all vhosts or with -p in one", run: listAttention, options: stuckAfter, readOnly: true},
		incidentVerb("list_channel_errors", "channel-errors", "recent channel errors", append(plain("channel code method reason"), common...),
			"last vhost user count reason"),
		incidentVerb("list_unroutable", "unroutable", "recent unroutable keys", append(plain("exchange routing_key returned"), common...),
			"last vhost exchange routing_key count user connection"),
		{name: "diagnose_queue", args: "QUEUE", about: "say why a queue grows, and who publishes to it", run: diagnoseQueue, options: stuckAfter, readOnly: true},
		{name: "diagnose_consumer", args: "CHANNEL TAG", about: "say what a consumer holds, and since when", run: diagnoseConsumer, options: stuckAfter, readOnly: true},
		{name: "take_back", args: "CHANNEL TAG", about: "requeue what a consumer holds", run: takeBack,
			options: []option{{"then", "", "ACTION", "pause, continue or cancel the consumer (default: pause)"}, dryRunOfLoss}},
		{name: "explain_route", args: "EXCHANGE KEY [HEADERS]", about: "say where a message would go, and why", run: explainRoute, readOnly: true},
		{name: "show_routes", args: "KIND NAME", about: "show the ways into and out of a queue or an exchange", run: showRoutes, readOnly: true,
			words: []string{"queue", "exchange"}, options: []option{{"depth", "", "N", "the steps to follow each way (default: 4)"}}},
	}
}

func timeText(unixMillis any) string {
	millis, _ := json.Number(fmt.Sprint(unixMillis)).Int64()
	return time.UnixMilli(millis).UTC().Format(time.RFC3339)
}

// everywhere is a collection in all vhosts, unless the call names one.
func (c *call) everywhere(collection string) remote.Path {
	if c.has("vhost") {
		return remote.API(collection, c.vhost())
	}
	return remote.API(collection)
}

func incidentVerb(name, collection, what string, columns []column, usual string) verb {
	return listVerb(name, "list "+what+", in all vhosts or with -p in one", columns, func(c *call) error {
		return orMissing(c.list(listing{path: c.everywhere(collection), columns: columns, usual: usual}, "Listing %s ...", what), noVHost(exitData, c.vhost()))
	})
}

type finding struct{ Severity, Kind, VHost, Name, Summary, Advice string }

type attention struct {
	Total int
	Items []finding
}

func listAttention(c *call) error {
	err := tell(c, http.MethodGet, c.everywhere("attention"), nil, attention.lines)
	return orMissing(err, noVHost(exitData, c.vhost()))
}

func (a attention) lines() (lines []string) {
	for _, f := range a.Items {
		place := fmt.Sprintf("%s '%s'", f.Kind, f.Name)
		if f.VHost != "" {
			place += fmt.Sprintf(" in vhost '%s'", f.VHost)
		}
		lines = append(lines, fmt.Sprintf("%s: %s: %s", f.Severity, place, f.Summary), "  "+f.Advice)
	}
	if a.Total == 0 {
		return []string{"Nothing needs attention."}
	}
	return andMore(lines, "", a.Total-len(a.Items))
}

type consumerDiagnosis struct {
	Tag                     string `json:"consumer_tag"`
	Channel, State, Summary string
	Deliveries              []struct {
		Tag uint64 `json:"delivery_tag"`
		At  int64  `json:"delivered_at"`
	}
}

type queueDiagnosis struct {
	Summary    string
	OldestAge  *int64 `json:"oldest_message_age"`
	Causes     []finding
	Consumers  []consumerDiagnosis
	Publishers []struct {
		Sender   remote.Object
		Messages int64
		FirstAt  int64 `json:"first_at"`
	}
}

func diagnoseQueue(c *call) error {
	err := tell(c, http.MethodGet, remote.API("queues", c.vhost(), c.args[0], "diagnosis"), nil, queueDiagnosis.lines)
	return orMissing(err, c.noQueue(exitData))
}

func (d queueDiagnosis) lines() []string {
	lines := []string{d.Summary}
	if d.OldestAge != nil {
		lines = append(lines, fmt.Sprintf("The oldest ready message has waited %v.", (time.Duration(*d.OldestAge)*time.Millisecond).Round(time.Second)))
	}
	for _, cause := range d.Causes {
		lines = append(lines, "Advice: "+cause.Advice)
	}
	for _, p := range d.Publishers {
		lines = append(lines, fmt.Sprintf("Publisher: %s: %d since %s", senderText(p.Sender), p.Messages, timeText(p.FirstAt)))
	}
	for _, consumer := range d.Consumers {
		lines = append(lines, fmt.Sprintf("Consumer: '%s' on '%s': %s. %s", consumer.Tag, consumer.Channel, consumer.State, consumer.Summary))
	}
	return lines
}

func senderText(s remote.Object) string {
	switch s.Text("kind") {
	case "connection":
		return fmt.Sprintf("'%s' of user '%s'", strings.TrimSpace(s.Text("client_name")+" "+s.Text("name")), s.Text("user"))
	case "dead_letters":
		return fmt.Sprintf("dead letters of queue '%s'", s.Text("name"))
	case "delayed":
		return fmt.Sprintf("delayed messages of exchange '%s'", s.Text("name"))
	case "http":
		return "the HTTP API"
	}
	return "another user's connection"
}

func (c *call) noConsumer() error {
	return failf(exitData, "There is no consumer '%s' on channel '%s'", c.args[1], c.args[0]).advise("diagnose_queue names a queue's consumers and their channels.")
}

func diagnoseConsumer(c *call) error {
	err := tell(c, http.MethodGet, remote.API("channels", c.args[0], "consumers", c.args[1]), nil, consumerDiagnosis.lines)
	return orMissing(err, c.noConsumer())
}

func (d consumerDiagnosis) lines() []string {
	lines := []string{d.State + ". " + d.Summary}
	for _, held := range d.Deliveries {
		lines = append(lines, fmt.Sprintf("Delivery %d: since %s", held.Tag, timeText(held.At)))
	}
	return lines
}

func takeBack(c *call) error {
	body := fields{"then": c.option("then", "pause")}
	if c.on("dry-run") {
		return orMissing(c.previewLoss(remote.API("channels", c.args[0], "consumers", c.args[1], "take-back", "preview"), body), c.noConsumer())
	}
	path := remote.API("channels", c.args[0], "consumers", c.args[1], "take-back")
	err := tell(c, http.MethodPost, path, body, func(taken struct{ Messages int }) []string {
		return []string{fmt.Sprintf("Messages taken back: %d.", taken.Messages)}
	})
	return orMissing(err, c.noConsumer())
}
