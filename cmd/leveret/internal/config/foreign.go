package config

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/xrash/smetrics"
)

const notHonoured = "is a security setting that Leveret cannot honour, and will not ignore"

// foreign is keys of RabbitMQ and its plugins that no setting takes.
type foreign struct {
	// patterns are apart by spaces, and braces in them hold alternatives.
	patterns string
	// usual are the values that ask for what Leveret does anyway.
	usual []string
	// refusal is why any other stops the start. With none, it gets a warning.
	refusal string
}

const (
	tlsPrefixes = "{ssl_options,management.ssl,prometheus.ssl}"
	logFormat   = "formatter.{time_format,level_format,single_line,plaintext.format,json.field_map,json.verbosity_map}"
	logRotation = "rotation.{date,compress,size,count}"
	onlyOwn     = notHonoured + ": it knows only its own users"
)

// foreignKeys is searched in order.
var foreignKeys = []foreign{
	{"auth_backends.*", []string{"internal", "rabbit_auth_backend_internal"}, notHonoured + ": its only backend is internal"},
	{"management.oauth_enabled", []string{"false"}, onlyOwn},
	{"auth_{ldap,oauth2,http,cache}.* management.oauth_*", nil, onlyOwn},
	{"management.{disable_basic_auth,restrictions.operator_policy_changes.disabled}", []string{"false"}, notHonoured},
	{"credential_validator.validation_backend", []string{"rabbit_credential_validator_accept_everything"}, notHonoured},
	{"credential_validator.{min_length,regexp}", nil, notHonoured},
	{"default_users.*", nil, notHonoured + ": put those users in the definitions"},
	{tlsPrefixes + ".crl_check", []string{"false"}, notHonoured + ": it checks no revocation list"},
	{tlsPrefixes + ".{crl_sources.*,psk_identity} trust_store.*", nil, notHonoured},
	{tlsPrefixes + ".{cert,key.*}", nil, notHonoured + ": use certfile and keyfile"},
	{"definitions.import_backend", []string{"local_filesystem", "local", "rabbit_definitions_import_local_filesystem"}, "can only be local_filesystem"},
	{"definitions.https.url", nil, "cannot be honoured, as Leveret fetches nothing: save the file, and name it in definitions.local.path"},

	{"log.console tcp_listen_options.{nodelay,keepalive} deprecated_features.permit.*", []string{"true"}, ""},
	{"log.{file,exchange,syslog,journald} " + tlsPrefixes + ".{reuse_sessions,client_renegotiation}", []string{"false"}, ""},
	{"ssl_options tcp_listen_options management.listener.ssl_opts", []string{"none"}, ""},
	{patterns: tlsPrefixes + ".{honor_cipher_order,honor_ecc_order,secure_renegotiate,dh,dhfile,log_level,log_alert,bypass_pem_cache,backlog}" +
		" ssl_allow_poodle_attack management.listener.ssl_opts.* definitions.{tls.*,hashing.algorithm}"},
	{patterns: "tcp_listen_options.{backlog,buffer,delay_send,dontroute,exit_on_close,fd,{high,low}_{msgq_,}watermark,port,priority," +
		"recbuf,send_timeout,send_timeout_close,sndbuf,tos,linger.on,linger.timeout} num_acceptors.{tcp,ssl} socket_writer.gc_threshold" +
		" reverse_dns_lookups channel_max_per_node session_max_per_connection link_max_per_session" +
		" ranch_connection_max vhost_max cluster_{exchange,queue}_limit default_{policies,limits}.* runtime_parameters.limits.*"},
	{patterns: "vm_memory_{high_watermark_paging_ratio,calculation_strategy} memory_monitor_interval erlang.K hipe_compile" +
		" default_worker_pool_size delegate_count background_gc_{enabled,target_interval} collect_statistics sysmon_handler.*" +
		" mnesia_table_loading_retry_{timeout,limit} message_store_shutdown_timeout queue_index_embed_msgs_below metadata_store.*" +
		" vhost_restart_strategy product.{name,version} motd_file prevent_startup_if_node_was_reset message_interceptors.* event_exchange.protocol"},
	{patterns: "cluster_partition_handling{,.*} cluster_tags.* node_tags.* cluster_keepalive_interval net_ticktime" +
		" distribution.* raft.* mirroring_sync_{batch_size,max_throughput} queue_{master,leader}_locator" +
		" {classic,quorum}_queue.* {queue,exchange}_types.*"},
	{patterns: "cluster_formation.{node_type,internal_lock_retries,discovery_retry_{limit,interval},lock_{retry_limit,retry_timeout},registration.enabled," +
		"randomized_startup_delay_range.{min,max},node_cleanup.{interval,only_log_warning},{k8s,consul,etcd,aws,proxy}.*}"},
	{patterns: "log.{dir,summarize_process_state,error_logger_format_depth} log.{exchange,syslog,journald}.*" +
		" log.console.{stdio,use_colors,color_esc_seqs.*," + logFormat + "} log.file.{level,formatter," + logFormat + "," + logRotation + "}" +
		" log.{connection,channel,mirroring,queue,federation,upgrade,ra,default}.{level,file," + logRotation + "}"},
	{patterns: "{management,prometheus}.{tcp,ssl}.{compress,{idle,inactivity,request,shutdown}_timeout,max_keepalive}" +
		" management.{http_log_dir,delegate_count,login_session_timeout,db_cache_multiplier,cors.allow_origins{,.*},cors.max_age," +
		"disable_stats,enable_queue_totals,rates_mode,sample_retention_policies.*,require_auth_for_api_reference," +
		"restrictions.quorum_queue_replica_operations.disabled} management_agent.* prometheus.filter_aggregated_queue_metrics_pattern"},
	{patterns: "{mqtt,stomp,web_mqtt,web_stomp,web_amqp,stream,amqp1_0,amqp_client,amqp10_client,shovel,federation,tracing,aws}.*"},
}

func (f foreign) expanded() (all []string) {
	for _, pattern := range strings.Fields(f.patterns) {
		all = append(all, expandBraces(pattern)...)
	}
	return all
}

// expandBraces works from the innermost pair out, and so may repeat a result.
func expandBraces(pattern string) (all []string) {
	end := strings.IndexByte(pattern, '}')
	if end < 0 {
		return []string{pattern}
	}
	start := strings.LastIndexByte(pattern[:end], '{')
	for choice := range strings.SplitSeq(pattern[start+1:end], ",") {
		all = append(all, expandBraces(pattern[:start]+choice+pattern[end+1:])...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

var foreignPatterns = sync.OnceValue(func() (all [][]string) {
	for _, f := range foreignKeys {
		all = append(all, f.expanded())
	}
	return all
})

// judgeForeign never repeats the value, which may be a password.
func (s *Settings) judgeForeign(e entry) {
	for i, f := range foreignKeys {
		known := slices.ContainsFunc(foreignPatterns()[i], func(pattern string) bool {
			_, matches := match(pattern, e.key)
			return matches
		})
		switch {
		case !known:
			continue
		case slices.Contains(f.usual, strings.ToLower(e.value)):
		case f.refusal != "":
			s.fail(e, "%s", f.refusal)
		default:
			s.warn(e, "has no effect in Leveret")
		}
		return
	}
	if len(s.failures) > maxFailures { // it will not be shown
		s.fail(e, "is not a key")
		return
	}
	refuse := s.fail
	if strings.HasPrefix(e.key, "cluster_formation.") { // the first release took any
		refuse = s.failUnlessFirstRelease
	}
	refuse(e, "is not a key; the nearest is %s", printable(s.nearestKey(e.key)))
}

// nearestKey fills a pattern's * with what the mistyped key has in that place.
func (s *Settings) nearestKey(mistyped string) (nearest string) {
	var patterns []string
	for _, setting := range s.table {
		for _, k := range setting.keys {
			patterns = append(patterns, k.pattern)
		}
	}
	mistyped = strings.ToLower(mistyped)
	least := math.MaxInt
	for _, candidate := range append(patterns, slices.Concat(foreignPatterns()...)...) {
		if prefix, isFamily := strings.CutSuffix(candidate, "*"); isFamily {
			candidate = prefix + "1"
			if depth := strings.Count(prefix, "."); strings.Count(mistyped, ".") >= depth {
				candidate = prefix + cmp.Or(strings.SplitN(mistyped, ".", depth+1)[depth], "1")
			}
		}
		distance := smetrics.WagnerFischer(mistyped, candidate, 1, 1, 2)
		if strings.HasPrefix(candidate, mistyped+".") { // only its last part is missing
			distance = 1
		}
		if distance < least {
			nearest = candidate
			least = distance
		}
	}
	return nearest
}
