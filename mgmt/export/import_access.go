package export

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"regexp"
	"strings"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

// md5Versions named no algorithm, as they had only one.
var md5Versions = regexp.MustCompile(`^3\.[0-5]\.`)

// readVersion gives each hash that names no algorithm that of the release which wrote the file.
func (p *plan) readVersion(d *Document) {
	version := cmp.Or(d.RabbitMQVersion, d.RabbitVersion)
	for i := range d.Users {
		u := &d.Users[i]
		switch {
		case u.Hash == nil || u.Algorithm != "":
		case md5Versions.MatchString(version):
			u.Algorithm = string(auth.MD5)
		case version == "3.6.0":
			u.Algorithm = string(auth.SHA256)
		}
	}
}

func (p *plan) user(e user) error {
	wanted := auth.User{Name: e.Name, Limits: auth.Limits{}}
	var present any
	if old := p.topology.User(e.Name); old != nil {
		present = exportUser(old)
		wanted.Password = old.Password
		wanted.Tags = old.Tags
		maps.Copy(wanted.Limits, old.Limits)
	}
	var err error
	wanted.Password, err = p.password(e, wanted.Password)
	if err != nil {
		return err
	}
	if e.Tags != nil {
		wanted.Tags = e.Tags
	}
	commands := []topology.Command{topology.PutUser{Name: e.Name, Password: &wanted.Password, Tags: &wanted.Tags}}
	maps.Copy(wanted.Limits, e.Limits)
	if len(e.Limits) > 0 {
		commands = append(commands, topology.SetUserLimits{User: e.Name, Limits: e.Limits.replacing(nil)})
	}
	p.put(present, exportUser(&wanted), commands...)
	return nil
}

// password keeps the present hash if a plain password matches it, so that the
// same file imported again changes nothing.
func (p *plan) password(e user, present auth.Password) (_ auth.Password, err error) {
	algorithm := p.PasswordAlgorithm
	if e.Algorithm != "" {
		algorithm, err = auth.ParseAlgorithm(e.Algorithm)
		if err != nil {
			return present, err
		}
	}
	plain := valueOf(e.Password)
	encoded := strings.TrimSpace(valueOf(e.Hash))
	switch {
	case plain != "" && encoded != "":
		return present, errors.New(`give "password" or "password_hash", not both`)
	case present.Matches(plain):
		return present, nil
	case plain != "":
		return auth.NewPassword(algorithm, plain), nil
	}
	hash, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return present, errors.New(`"password_hash" is not base64; a plain password goes in "password"`)
	}
	if len(hash) == 0 {
		p.notice("%s has no password, and can log in only with a certificate", e)
	} else if size := len(auth.NewPassword(algorithm, "").Hash); len(hash) != size {
		p.notice("%s cannot log in: its hash has %d bytes, and one by %s has %d", e, len(hash), algorithm, size)
	}
	return auth.Password{Algorithm: algorithm, Hash: string(hash)}, nil
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// queueType also reads a module's name, and the "undefined" that 3.13 wrote for none.
func queueType(name string) setting.QueueType {
	if name == "undefined" {
		return ""
	}
	return setting.QueueType(strings.TrimSuffix(strings.TrimPrefix(name, "rabbit_"), "_queue"))
}

// vhostState is all that an entry can say of a vhost, each thing once.
type vhostState struct {
	Description      string            `json:"description"`
	Tags             tablejson.Tags    `json:"tags"`
	DefaultQueueType setting.QueueType `json:"default_queue_type"`
	Tracing          bool              `json:"tracing"`
	Protected        bool              `json:"protected_from_deletion"`
}

func (p *plan) virtualHost(e virtualHost) error {
	old, exists := p.topology.VHostSettings(e.Name)
	s := vhostState{old.Description, append(tablejson.Tags{}, old.Tags...), old.DefaultQueueType, old.Tracing, old.Protected}
	var present any
	if exists {
		present = s
	}
	s.Description = *cmp.Or(e.Description, e.Metadata.Description, &s.Description)
	s.Tracing = *cmp.Or(e.Tracing, &s.Tracing)
	s.Protected = *cmp.Or(e.Metadata.Protected, &s.Protected)
	if kind := cmp.Or(e.Metadata.DefaultQueueType, e.DefaultQueueType); kind != nil {
		s.DefaultQueueType = queueType(*kind)
	}
	if e.Tags != nil {
		s.Tags = e.Tags
	} else if e.Metadata.Tags != nil {
		s.Tags = e.Metadata.Tags
	}
	p.defaultTypes[e.Name] = s.DefaultQueueType
	p.put(present, s, topology.PutVHost{
		Name: e.Name, Description: &s.Description, Tags: (*[]string)(&s.Tags), DefaultQueueType: &s.DefaultQueueType,
		Tracing: &s.Tracing, Protected: &s.Protected,
	})
	if len(e.Limits) > 0 {
		p.limits = append(p.limits, limitsStep{p.at, e.Name, e.Limits})
	}
	return nil
}

func (p *plan) permission(e permission) error {
	var present any
	if old, has := p.topology.Grant(e.User, e.VHost).Permission(); has {
		present = permission(old)
	}
	p.put(present, e, topology.SetPermission(e))
	return nil
}

func (p *plan) topicPermission(e topicPermission) error {
	var present any
	for _, old := range p.topology.Grant(e.User, e.VHost).TopicPermissions() {
		if old.Exchange == e.Exchange {
			present = topicPermission(old)
		}
	}
	p.put(present, e, topology.SetTopicPermission(e))
	return nil
}
