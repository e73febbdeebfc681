package main

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
)

type address struct{ hostPort, user, password, vhost string }

// parseAddress refuses other machines, as these loads can take a broker down.
func parseAddress(text string) (*address, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "amqp" { // err would show the password
		return nil, errors.New("-url must look like amqp://USER:PASSWORD@127.0.0.1:PORT/VHOST")
	}
	host := u.Hostname()
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if !net.ParseIP(host).IsLoopback() {
		return nil, errors.New("-url must name a loopback address")
	}
	password, _ := u.User.Password()
	return &address{
		hostPort: net.JoinHostPort(host, cmp.Or(u.Port(), "5672")),
		user:     cmp.Or(u.User.Username(), "guest"),
		password: cmp.Or(password, "guest"),
		vhost:    cmp.Or(strings.TrimPrefix(u.Path, "/"), "/"),
	}, nil
}
