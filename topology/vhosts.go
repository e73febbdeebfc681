package topology

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// host is a vhost and what the node keeps about it.
type host struct {
	*vhost.VHost
	settings   VHostSettings
	grants     map[string]*auth.Grant // by user
	parameters parameters
}

// VHostSettings describes a vhost.
type VHostSettings struct {
	Name, Description string
	Tags              []string
	// DefaultQueueType is empty if the node's holds.
	DefaultQueueType setting.QueueType
	Tracing          bool
	Protected        bool // from deletion
	Limits           auth.Limits
}

// VHost returns a vhost, or nil.
func (t *Topology) VHost(name string) *vhost.VHost {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if h := t.hosts[name]; h != nil {
		return h.VHost
	}
	return nil
}

// VHosts returns all vhosts in order of name.
func (t *Topology) VHosts() (all []*vhost.VHost) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, name := range slices.Sorted(maps.Keys(t.hosts)) {
		all = append(all, t.hosts[name].VHost)
	}
	return all
}

// VHostSettings describes a vhost, if it exists.
func (t *Topology) VHostSettings(name string) (VHostSettings, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if h := t.hosts[name]; h != nil {
		return h.settings, true
	}
	return VHostSettings{}, false
}

// DefaultQueueType returns the node's.
func (t *Topology) DefaultQueueType() setting.QueueType { return t.options.DefaultQueueType }

// host needs a command's turn or t.mu.
func (t *Topology) host(name string) (*host, error) {
	if h := t.hosts[name]; h != nil {
		return h, nil
	}
	return nil, amqp.Errorf(amqp.NotFound, "no vhost '%s'", name)
}

func invalid(format string, args ...any) error {
	return amqp.Errorf(amqp.PreconditionFailed, format, args...)
}

func checkName(kind, name string) error {
	if name == "" || len(name) > amqp.MaxShortString || !utf8.ValidString(name) {
		return invalid("the name of a %s must be 1 to %d bytes of UTF-8", kind, amqp.MaxShortString)
	}
	return nil
}

// PutVHost adds a vhost or changes it. A nil field stays as it is.
type PutVHost struct {
	Name             string             `cbor:"Name"`
	Description      *string            `cbor:"Description"`
	Tags             *[]string          `cbor:"Tags"`
	DefaultQueueType *setting.QueueType `cbor:"DefaultQueueType"`
	Tracing          *bool              `cbor:"Tracing"`
	Protected        *bool              `cbor:"Protected"`
}

// assign does nothing if from is nil.
func assign[T any](into, from *T) {
	if from != nil {
		*into = *from
	}
}

func (c PutVHost) apply(t *Topology, out *outcome) error {
	if err := checkName("vhost", c.Name); err != nil {
		return err
	}
	s := VHostSettings{Name: c.Name}
	old := t.hosts[c.Name]
	if old != nil {
		s = old.settings
	}
	assign(&s.Description, c.Description)
	assign(&s.Tags, c.Tags)
	assign(&s.DefaultQueueType, c.DefaultQueueType)
	assign(&s.Tracing, c.Tracing)
	assign(&s.Protected, c.Protected)
	if kind := s.DefaultQueueType; kind != "" && kind != setting.Classic && kind != setting.Quorum {
		return invalid("the default queue type must be classic or quorum, not %q", kind)
	}
	h := t.setVHost(s, out)
	out.Existed = old != nil
	if out.Existed {
		return nil
	}
	out.note("vhost.created", "name", s.Name, "description", s.Description, "tags", textArray(s.Tags), "tracing", s.Tracing,
		"default_queue_type", string(cmp.Or(s.DefaultQueueType, t.options.DefaultQueueType)))
	if s.Name == t.eventVHost {
		return out.applyIn(h.VHost, vhost.AddEventExchange{})
	}
	return nil
}

// setVHost adds a vhost or configures it. It needs a command's turn and t.mu.
func (t *Topology) setVHost(s VHostSettings, out *outcome) *host {
	settings := vhost.Settings{DefaultQueueType: s.DefaultQueueType, MaxQueues: -1, Tracing: s.Tracing}
	if limit, set := s.Limits[auth.MaxQueues]; set {
		settings.MaxQueues = limit
	}
	h := t.hosts[s.Name]
	if h == nil {
		h = &host{VHost: vhost.New(&t.env, s.Name, settings), grants: map[string]*auth.Grant{}, parameters: parameters{}}
		out.adopt(h.VHost)
		t.hosts[s.Name] = h
	}
	h.settings = s
	out.within(h.VHost, func(l vhost.Locked) { l.Configure(settings) })
	out.store(vhostKind+s.Name, vhostFields(&s).Encode())
	return h
}

// DeleteVHost removes a vhost and all that is in it, if it is there.
type DeleteVHost struct {
	Name string `cbor:"Name"`
}

func (c DeleteVHost) apply(t *Topology, out *outcome) error {
	h := t.hosts[c.Name]
	if h == nil {
		return nil
	}
	if h.settings.Protected {
		return invalid("refusing to delete vhost '%s' because it is protected from deletion", c.Name)
	}
	if err := out.applyIn(h.VHost, vhost.Destroy{}); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.epoch.Add(1)
	for user := range h.grants {
		h.revoke(user, out)
	}
	for name, p := range h.parameters {
		t.retireNotes(p, out)
		out.store(name.key(c.Name), nil)
	}
	delete(t.hosts, c.Name)
	out.store(vhostKind+c.Name, nil)
	out.note("vhost.deleted", "name", c.Name)
	out.Existed = true
	out.revoked = append(out.revoked, Revocation{VHost: c.Name})
	return nil
}

// SetVHostLimits changes some of a vhost's limits. A nil value removes one.
type SetVHostLimits struct {
	VHost  string            `cbor:"VHost"`
	Limits map[string]*int64 `cbor:"Limits"`
}

func (c SetVHostLimits) apply(t *Topology, out *outcome) error {
	h, err := t.host(c.VHost)
	if err != nil {
		return err
	}
	s := h.settings
	s.Limits, err = changeLimits(s.Limits, c.Limits, auth.MaxConnections, auth.MaxQueues)
	if err != nil {
		return err
	}
	out.Existed = len(h.settings.Limits) > 0
	t.setVHost(s, out)
	out.noteLimits("vhost", s.Limits, "name", "limits", "vhost", c.VHost)
	return nil
}

// changeLimits returns a new map, as readers may have the old one.
func changeLimits(old auth.Limits, changes map[string]*int64, known ...string) (auth.Limits, error) {
	limits := auth.Limits{}
	maps.Copy(limits, old)
	for name, value := range changes {
		if value == nil {
			delete(limits, name)
			continue
		}
		if !slices.Contains(known, name) {
			return nil, invalid("Validation failed: there is no limit %q; the limits are %s", name, strings.Join(known, " and "))
		}
		limits[name] = *value
	}
	return limits, nil
}

func (o *outcome) noteLimits(kind string, limits auth.Limits, headers ...any) {
	if len(limits) == 0 {
		o.note(kind+".limits.cleared", headers...)
		return
	}
	for _, limit := range slices.Sorted(maps.Keys(limits)) {
		headers = append(headers, limit, limits[limit])
	}
	o.note(kind+".limits.set", headers...)
}
