package mgmt

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// featureRoutes tell a tool what the node can do.
func (a *api) featureRoutes() []route {
	all := []route{
		{pattern: "GET /api/version", role: anyone, handle: always(version.RabbitMQ)},
		{pattern: "GET /api/auth", role: anyone, handle: always(object.Object{"oauth_enabled", false})},
		{pattern: "GET /api/extensions", role: auth.Management, handle: emptyList},
		{pattern: "GET /api/feature-flags", role: auth.Management, handle: listFeatureFlags},
		{pattern: "PUT /api/feature-flags/{name}/enable", role: auth.Administrator, handle: enableFeatureFlag},
		{pattern: "GET /api/deprecated-features", role: auth.Management, handle: listDeprecatedFeatures},
		{pattern: "GET /api/deprecated-features/used", role: auth.Management, handle: listDeprecatedFeaturesInUse},
	}
	// No client can speak the stream protocol, so none is listed.
	none := inVHosts(func(r *request, _ []*vhost.VHost) (int, any) { return emptyList(r) })
	for _, path := range []string{
		"connections", "connections/{vhost}", "consumers", "consumers/{vhost}", "publishers", "publishers/{vhost}", "publishers/{vhost}/{stream}",
	} {
		all = append(all, route{pattern: "GET /api/stream/" + path, role: auth.Management, handle: none})
	}
	return all
}

func always(body any) handler { return func(*request) (int, any) { return http.StatusOK, body } }

type feature struct{ name, description string }

const (
	ofItsWorkings    = "Concerns RabbitMQ's own workings, and is listed for the tools that ask for it"
	ofStreamProtocol = "Concerns the stream protocol, which Leveret lacks, and is listed for the tools that ask for it"
)

// featureFlags are all of RabbitMQ 4.2's. Tools such as NServiceBus refuse a broker that lacks one.
var featureFlags = []feature{
	{"classic_mirrored_queue_version", ofItsWorkings},
	{"classic_queue_type_delivery_support", ofItsWorkings},
	{"detailed_queues_endpoint", "GET /api/queues/detailed"},
	{"direct_exchange_routing_v2", ofItsWorkings},
	{"drop_unroutable_metric", "Unroutable messages that are dropped are counted"},
	{"empty_basic_get_metric", "Gets from an empty queue are counted"},
	{"feature_flags_v2", ofItsWorkings},
	{"implicit_default_bindings", "The default exchange's bindings are not stored"},
	{"khepri_db", ofItsWorkings},
	{"listener_records_in_ets", ofItsWorkings},
	{"maintenance_mode_status", "A node can be drained"},
	{"message_containers", ofItsWorkings},
	{"message_containers_deaths_v2", ofItsWorkings},
	{"quorum_queue", "Queues of the type quorum"},
	{"quorum_queue_non_voters", "A new replica votes only once it has caught up"},
	{"rabbit_exchange_type_local_random", "Exchanges of the type x-local-random"},
	{"rabbitmq_4.0.0", ofItsWorkings},
	{"rabbitmq_4.1.0", ofItsWorkings},
	{"rabbitmq_4.2.0", ofItsWorkings},
	{"restart_streams", ofItsWorkings},
	{"stream_filtering", "A consumer of a stream can give x-stream-filter"},
	{"stream_queue", "Queues of the type stream"},
	{"stream_sac_coordinator_unblock_group", ofStreamProtocol},
	{"stream_single_active_consumer", ofStreamProtocol},
	{"stream_update_config_command", ofItsWorkings},
	{"tracking_records_in_ets", ofItsWorkings},
	{"user_limits", "Limits on a user's connections and channels"},
	{"virtual_host_metadata", "Descriptions and tags on vhosts"},
}

func listFeatureFlags(r *request) (int, any) {
	return listInOrder(r, featureFlags, func(f feature) object.Object {
		return object.Object{
			"name", f.name, "desc", f.description, "doc_url", "", "state", "enabled", "stability", "required",
			"require_level", "hard", "experiment_level", "supported", "callbacks", []string{}, "provided_by", "leveret",
		}
	})
}

func enableFeatureFlag(r *request) (int, any) {
	if !slices.ContainsFunc(featureFlags, func(f feature) bool { return f.name == r.path("name") }) {
		return badRequest(fmt.Errorf("there is no feature flag %.60q", r.path("name")))
	}
	return noContent(r)
}

// RabbitMQ means to drop these. Leveret keeps them.
var (
	globalQos       = feature{"global_qos", "A prefetch that a channel's consumers share"}
	masterLocator   = feature{"queue_master_locator", "The argument x-queue-master-locator"}
	transientQueues = feature{"transient_nonexcl_queues", "Queues that are neither durable nor exclusive"}
)

func describeDeprecated(f feature) object.Object {
	return object.Object{
		"name", f.name, "desc", f.description, "doc_url", "", "state", "permitted", "deprecation_phase", "permitted_by_default", "provided_by", "leveret",
	}
}

func listDeprecatedFeatures(r *request) (int, any) {
	return listInOrder(r, []feature{globalQos, masterLocator, transientQueues}, describeDeprecated)
}

func listDeprecatedFeaturesInUse(r *request) (int, any) {
	used := map[feature]bool{}
	for _, ch := range view.Channels(r.connections("")) {
		used[globalQos] = used[globalQos] || ch.SharedPrefetch > 0
	}
	for _, q := range queuesIn(r.vhosts(r.maySee)) {
		info := q.Info()
		_, located := info.Arguments.Get(setting.Argument(setting.QueueMasterLocator))
		used[masterLocator] = used[masterLocator] || located
		used[transientQueues] = used[transientQueues] || !info.Durable && info.Owner == 0
	}
	inUse := slices.DeleteFunc([]feature{globalQos, masterLocator, transientQueues}, func(f feature) bool { return !used[f] })
	return listInOrder(r, inUse, describeDeprecated)
}
