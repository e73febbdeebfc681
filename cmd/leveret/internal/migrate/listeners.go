package migrate

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// greetingWait is how long a port has to show that it is the AMQP listener.
const greetingWait = 3 * time.Second

var usualPorts = map[string]int{"amqp": 5672, "amqp/ssl": 5671}

// askForListeners is for a RabbitMQ without statistics, whose overview lists
// none. A health check that fails names the node's protocols, and another its
// ports, but not which has which. If they do not, --from-amqp is asked for.
func (s *survey) askForListeners(from *remote.Node) {
	failure := func(check, absent string) *remote.Refusal {
		refusal, _ := errors.AsType[*remote.Refusal](from.Get(remote.API("health", "checks", check, absent), nil))
		return cmp.Or(refusal, new(remote.Refusal))
	}
	for _, protocol := range failure("protocol-listener", "none").Protocols {
		s.Listeners = append(s.Listeners, listener{Node: s.Node, Protocol: protocol})
	}
	s.ports = slices.Sorted(slices.Values(failure("port-listener", "0").Ports))
}

// amqpAddress never goes from TLS to none unasked.
func (s *survey) amqpAddress(ctx context.Context, o *Options) (a address, err error) {
	a.user = o.From.Login().Username()
	a.password, _ = o.From.Login().Password()
	protocol := "amqp"
	if o.FromAMQP != "" {
		protocol, a.hostPort, err = parseAMQPAddress(o.FromAMQP)
	} else if strings.HasPrefix(o.From.Where, "https:") || !s.listens("amqp") {
		protocol = "amqp/ssl"
	}
	if protocol == "amqp/ssl" {
		a.tls = cmp.Or(o.FromTLS, new(tls.Config))
	}
	if o.FromAMQP == "" {
		a.hostPort, err = s.findListener(ctx, o.From, protocol, a)
	}
	return a, err
}

func parseAMQPAddress(address string) (protocol, hostPort string, err error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "amqp" && u.Scheme != "amqps" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return "", "", errors.New("--from-amqp must look like amqp://HOST:5672 or amqps://HOST:5671; the login is that of --from")
	}
	protocol = "amqp"
	if u.Scheme == "amqps" {
		protocol = "amqp/ssl"
	}
	return protocol, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), strconv.Itoa(usualPorts[protocol]))), nil
}

// findListener prefers that of the node which answers the API.
func (s *survey) findListener(ctx context.Context, from *remote.Node, protocol string, login address) (string, error) {
	if !s.listens(protocol) {
		return "", fmt.Errorf("the source lists no %s listener; give its address with --from-amqp", protocol)
	}
	port := ""
	for _, l := range s.Listeners {
		if l.Protocol == protocol && (port == "" || l.Node == s.Node) {
			port = l.Port.String()
		}
	}
	if usual := usualPorts[protocol]; port == "" && slices.Contains(s.ports, usual) {
		port = strconv.Itoa(usual)
	}
	if port != "" {
		return net.JoinHostPort(from.Host, port), nil
	}
	for _, candidate := range s.ports {
		login.hostPort = net.JoinHostPort(from.Host, strconv.Itoa(candidate))
		if greets(ctx, login) {
			return login.hostPort, nil
		}
	}
	return "", fmt.Errorf("none of the source's ports %v answers as %s; give its address with --from-amqp", s.ports, protocol)
}

// greets sends the login only to a port that has answered as AMQP does.
func greets(ctx context.Context, a address) bool {
	ctx, cancel := context.WithTimeout(ctx, greetingWait)
	defer cancel()
	return tryLogin(ctx, a, "/") == nil
}

// tryLogin shows that the address is right. That a vhost is closed concerns only its queues.
func tryLogin(ctx context.Context, a address, vhost string) error {
	conn, err := a.dial(ctx, vhost)
	if err == nil {
		conn.hangUp()
	} else if _, refused := errors.AsType[*client.Refusal](err); refused {
		return nil
	}
	return err
}

func (s *survey) tryAMQP(ctx context.Context) error {
	permissions := s.definitions.sections["permissions"]
	i := slices.IndexFunc(permissions, func(p *entry) bool { return p.text("user") == s.amqp.user })
	if i < 0 {
		return nil
	}
	if err := tryLogin(ctx, s.amqp, permissions[i].text("vhost")); err != nil {
		return fmt.Errorf("%w; --from-amqp gives another address", err)
	}
	return nil
}
