package migrate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// section is a list in a definitions file.
type section struct {
	name, noun string
	// keys tell an entry from the others.
	keys []string
}

var sections = []section{
	{"users", "user", []string{"name"}},
	{"vhosts", "vhost", []string{"name"}},
	{"permissions", "permission", []string{"vhost", "user"}},
	{"topic_permissions", "topic permission", []string{"vhost", "user", "exchange"}},
	{"global_parameters", "global parameter", []string{"name"}},
	{"parameters", "parameter", []string{"vhost", "component", "name"}},
	{"policies", "policy", []string{"vhost", "name"}},
	{"exchanges", "exchange", []string{"vhost", "name"}},
	{"queues", "queue", []string{"vhost", "name"}},
	{"bindings", "binding", []string{"vhost", "source", "destination_type", "destination", "routing_key", "arguments"}},
}

// definitions is an export, which is read no further than a migration needs.
type definitions struct {
	// versions say by what algorithm an old password is hashed.
	versions map[string]any
	sections map[string][]*entry
}

// An entry's id is a digest of its keys, and its content one of all its fields.
type (
	entryID   [8]byte
	contentID [4]byte
)

// entry is one item of a section.
type entry struct {
	section string
	id      entryID
	content contentID
	fields  map[string]any
}

func (e *entry) text(key string) string {
	text, _ := e.fields[key].(string)
	return text
}

func (e *entry) place() place { return place{e.text("vhost"), e.text("name")} }

func (e *entry) String() string {
	noun := sections[slices.IndexFunc(sections, func(s section) bool { return s.name == e.section })].noun
	switch e.section {
	case "users", "vhosts", "global_parameters":
		return fmt.Sprintf("%s %q", noun, e.text("name"))
	case "permissions", "topic_permissions":
		return fmt.Sprintf("%s of user %s", noun, place{e.text("vhost"), e.text("user")})
	case "bindings":
		return fmt.Sprintf("binding of exchange %q to %s", e.text("source"), place{e.text("vhost"), e.text("destination")})
	case "parameters":
		noun = e.text("component")
	}
	return fmt.Sprintf("%s %s", noun, e.place())
}

func (e *entry) isLink() bool {
	return e.section == "parameters" && (e.text("component") == "shovel" || e.text("component") == "federation-upstream")
}

// needs returns the entries that e cannot be imported without.
func (e *entry) needs() (ids []entryID) {
	vhost := e.text("vhost")
	if vhost != "" {
		ids = append(ids, idOf("vhosts", vhost))
	}
	if user := e.text("user"); user != "" {
		ids = append(ids, idOf("users", user))
	}
	if e.section == "bindings" {
		ids = append(ids, idOf("exchanges", vhost, e.text("source")), idOf(e.text("destination_type")+"s", vhost, e.text("destination")))
	}
	return ids
}

func idOf(section string, values ...any) entryID {
	sum := digest(section, canonical(values))
	return entryID(sum[:])
}

// canonical is for what was decoded from JSON, and so encodes.
func canonical(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func readDefinitions(from *remote.Node) (definitions, error) {
	var file map[string]json.RawMessage
	if err := from.Get(remote.API("definitions"), &file); err != nil {
		return definitions{}, err
	}
	d := definitions{map[string]any{"rabbit_version": file["rabbit_version"]}, map[string][]*entry{}}
	for _, s := range sections {
		var list []map[string]any
		decoder := json.NewDecoder(bytes.NewReader(file[s.name]))
		decoder.UseNumber()
		if file[s.name] != nil {
			if err := decoder.Decode(&list); err != nil {
				return d, fmt.Errorf("cannot read the %s in its definitions: %w", s.name, err)
			}
		}
		for _, fields := range list {
			if e := s.newEntry(fields); !e.isSourcesOwn() {
				d.sections[s.name] = append(d.sections[s.name], e)
			}
		}
	}
	return d, nil
}

func (s section) newEntry(fields map[string]any) *entry {
	values := make([]any, len(s.keys))
	for i, key := range s.keys {
		values[i] = fields[key]
	}
	sum := digest(canonical(fields))
	return &entry{s.name, idOf(s.name, values...), contentID(sum[:]), fields}
}

func (e *entry) isSourcesOwn() bool {
	byMigration := strings.HasPrefix(e.text("name"), notePrefix)
	switch e.section {
	case "global_parameters":
		return byMigration || e.text("name") == clusterID
	case "policies":
		return byMigration
	}
	return false
}

func (d definitions) bindingsByExchange() map[place][]*entry {
	bindings := map[place][]*entry{}
	for _, b := range d.sections["bindings"] {
		from := place{b.text("vhost"), b.text("source")}
		bindings[from] = append(bindings[from], b)
	}
	return bindings
}

// addQueueTypes is for the exports of RabbitMQ 3, which have no type that a default gave.
func (d definitions) addQueueTypes(queues []queueInfo) {
	types := map[place]string{}
	for _, q := range queues {
		types[q.place] = q.Type
	}
	for _, e := range d.sections["queues"] {
		if kind := types[e.place()]; kind != "" && e.text("type") == "" {
			e.fields["type"] = kind
		}
	}
}

// find is for the sections whose entries have only a name.
func (d definitions) find(section, name string) *entry {
	if i := slices.IndexFunc(d.sections[section], func(e *entry) bool { return e.text("name") == name }); i >= 0 {
		return d.sections[section][i]
	}
	return nil
}

// ledger holds the entries that were imported from one source, as they were
// then. It is imported with them, so it is never ahead or behind.
type ledger map[entryID]contentID

// ledgerNote is a ledger as its global parameter has it.
type ledgerNote struct {
	Source   string `json:"source"`
	Imported []byte `json:"imported"`
}

const ledgerRow = len(entryID{}) + len(contentID{})

func (n ledgerNote) ledger() ledger {
	l := ledger{}
	for row := range slices.Chunk(n.Imported, ledgerRow) {
		if len(row) == ledgerRow {
			l[entryID(row)] = contentID(row[len(entryID{}):])
		}
	}
	return l
}

func (l ledger) note(source string) ledgerNote {
	n := ledgerNote{Source: source}
	for id, content := range l {
		n.Imported = append(n.Imported, id[:]...)
		n.Imported = append(n.Imported, content[:]...)
	}
	return n
}
