package mgmt

import (
	"net/http"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/session"
)

func channelRoutes() []route {
	return []route{
		{pattern: "GET /api/channels", role: auth.Management, handle: listChannels, lists: allClients},
		{pattern: "GET /api/vhosts/{vhost}/channels", role: auth.Management, handle: ofVHost(listChannels), lists: allClients},
		{pattern: "GET /api/channels/{name}", role: auth.Management, handle: onChannel(getChannel), lists: shortList},
		{pattern: "GET /api/consumers", role: auth.Management, handle: listConsumers, lists: allClients},
		{pattern: "GET /api/consumers/{vhost}", role: auth.Management, handle: listConsumers, lists: allClients},
	}
}

func listChannels(r *request) (int, any) {
	return listOfAllNodes(r, listing.List[session.ChannelInfo]{
		Items: view.Channels(r.connections(r.vhostName())), Render: r.view.Channel,
		Place: func(ch session.ChannelInfo) (string, string) { return ch.Connection.VHost(), ch.Name() },
	}, "vhost", "name")
}

func listChannelsOf(r *request, c session.Connection) (int, any) {
	return listInOrder(r, c.Channels(), r.view.Channel)
}

func onChannel(handle func(*request, session.ChannelInfo) (int, any)) handler {
	inConnection := func(r *request, c session.Connection) (int, any) {
		for _, ch := range c.Channels() {
			if ch.Name() == r.path("name") {
				return handle(r, ch)
			}
		}
		return notFound()
	}
	return func(r *request) (int, any) {
		connection, _, _ := strings.Cut(r.path("name"), " (") // a channel's name adds its number
		return r.withConnection(connection, inConnection)
	}
}

func getChannel(r *request, ch session.ChannelInfo) (int, any) {
	return http.StatusOK, r.view.ChannelDetail(ch)
}

func listConsumers(r *request) (int, any) {
	if r.namesMissingVHost() {
		return notFound()
	}
	return listOfAllNodes(r, listing.List[view.Consumer]{
		Items: view.Consumers(view.Channels(r.connections(r.vhostName()))), Render: r.view.Consumer,
		Place: func(c view.Consumer) (string, string) { return c.Queue.VHost().Name(), c.Queue.Name() },
	}, "queue.vhost", "queue.name")
}

const consumerPath = "/api/channels/{name}/consumers/{tag}"

func onConsumer(handle func(*request, view.Consumer) (int, any)) handler {
	return onChannel(func(r *request, ch session.ChannelInfo) (int, any) {
		for _, c := range ch.Consumers {
			if c.Tag == r.path("tag") {
				return handle(r, view.Consumer{ConsumerInfo: c, Channel: &ch})
			}
		}
		return notFound()
	})
}
