// The parts of the HTTP API's answers that the UI reads. docs/http-api.md, docs/api-diagnosis.md and docs/api-messages.md define them.

/** @typedef {Record<string, unknown>} Table */
/** @typedef {{ rate: number, samples?: { sample: number, timestamp: number }[] }} Details the newest sample is first */
/** @typedef {Record<`${string}_details`, Details | undefined>} Meters */
/** @template T @typedef {{ items: T[], page: number, page_size: number, page_count: number, filtered_count: number, total_count: number }} Page */
/** @typedef {{ messages: number, messages_ready: number, messages_unacknowledged: number } & Meters} Lengths */

/**
 * @typedef {object} Overview
 * @property {string} cluster_name
 * @property {string} product_version
 * @property {Record<'connections' | 'channels' | 'consumers' | 'exchanges' | 'queues', number>} object_totals
 * @property {Lengths} queue_totals
 * @property {Meters} message_stats
 * @property {Meters} churn_rates
 * @property {{ name: string, description: string }[]} exchange_types
 * @property {{ node: string, protocol: string, ip_address: string, port: number, tls: boolean }[]} [listeners]
 */

/**
 * @typedef {{
 *   name: string, running: boolean, being_drained: boolean, uptime: number, os_pid: string, processors: number, db_dir: string,
 *   mem_used: number, mem_limit: number, mem_alarm: boolean, disk_free: number, disk_free_limit: number, disk_free_alarm: boolean,
 *   fd_used: number, fd_total: number, sockets_used: number, sockets_total: number, proc_used: number, erlang_full_version: string,
 *   applications: { version: string }[], partitions: string[], memory?: Record<string, number>, in_majority?: boolean,
 *   membership?: { state: string, address: string, queues_led: number, replicas: number }
 * } & Meters} Node
 */

/** @typedef {{ value: unknown, source: string }} Setting */
/** @typedef {{ reason: string, dead_letter: string, count: number, unexpected: boolean, last_at?: number }} Exit */
/** @typedef {{ messages_delayed?: number, messages_left?: Exit[], deduplication?: { keys: number, dropped: number } }} Extras */

/**
 * @typedef {{
 *   name: string, vhost: string, type: string, state: string, node: string, durable: boolean, auto_delete: boolean, exclusive: boolean,
 *   arguments: Table, policy: string | null, operator_policy: string | null, consumers: number, message_bytes: number, memory: number,
 *   messages_dlx: number, messages_parked: number, messages_persistent: number, message_stats: Meters, settings: Record<string, Setting>,
 *   oldest_message_age: number | null, leader?: string | null, members?: string[], online?: string[], owner_pid_details?: { name: string },
 *   replicas?: Replica[]
 * } & Lengths & Extras} Queue
 */

/** @typedef {{ node: string, leader: boolean, online: boolean, voter: boolean, in_sync: boolean, lag: number }} Replica */

/**
 * @typedef {{
 *   name: string, vhost: string, type: string, durable: boolean, auto_delete: boolean, internal: boolean, arguments: Table,
 *   policy?: string, message_stats: Meters
 * } & Extras} Exchange
 */

/**
 * @typedef {{
 *   vhost: string, source: string, destination: string, destination_type: string, routing_key: string, arguments: Table, properties_key: string
 * }} Binding
 */

/**
 * @typedef {{
 *   name: string, user_provided_name?: unknown, vhost: string, user: string, node: string, state: string, channels: number, protocol: string,
 *   auth_mechanism: string, connected_at: number, timeout: number, frame_max: number, channel_max: number, client_properties: Table,
 *   ssl: boolean, ssl_protocol: string, ssl_cipher: string, peer_cert_subject: string, peer_cert_issuer: string, peer_cert_validity: string
 * } & Meters} Connection
 */

/**
 * @typedef {{
 *   name: string, number: number, vhost: string, user: string, node: string, connection_details: { name: string }, confirm: boolean,
 *   transactional: boolean, prefetch_count: number, global_prefetch_count: number, consumer_count: number, messages_unacknowledged: number,
 *   messages_unconfirmed: number, messages_uncommitted: number, acks_uncommitted: number, message_stats: Meters, consumer_details: Consumer[]
 * }} Channel
 */

/**
 * @typedef {{
 *   consumer_tag: string, queue: { name: string, vhost: string }, active: boolean, activity_status: string, ack_required: boolean,
 *   exclusive: boolean, prefetch_count: number, arguments: Table, messages_unacknowledged: number, channel_details: { name: string, user: string }
 * }} Consumer
 */

/**
 * @typedef {{
 *   name: string, description: string, tags: string[], default_queue_type: string, tracing: boolean, protected_from_deletion: boolean,
 *   message_stats: Meters
 * } & Lengths} VHost
 */

/** @typedef {{ name: string, tags: string[], password_hash: string }} User */
/** @typedef {{ user: string, vhost: string, exchange?: string, configure?: string, write: string, read: string }} Permission */
/** @typedef {{ vhost: string, name: string, pattern: string, 'apply-to': string, priority: number, definition: Table }} Policy */
/** @typedef {{ kind: string, name: string, user: string, client_name: string }} Sender */
/** @typedef {{ severity: string, code: string, summary: string, advice: string }} Finding */

/**
 * @typedef {{
 *   consumer_tag: string, vhost: string, queue: string, channel: string, connection: string, user: string, client_name: string, state: string,
 *   summary: string, prefetch_count: number, messages_unacknowledged: number, oldest_unacknowledged_age: number | null,
 *   last_ack_at: number | null, times_out_in: number | null, deliveries?: { delivery_tag: number, delivered_at: number }[]
 * }} ConsumerDiagnosis
 */

/**
 * @typedef {{
 *   severity: string, trend: string, summary: string, oldest_message_age: number | null, time_to_drain: number | null, causes: Finding[],
 *   publishers: { sender: Sender, messages: number, first_at: number, last_at: number }[], consumers: ConsumerDiagnosis[]
 * }} QueueDiagnosis
 */

/**
 * @typedef {{
 *   kind: string, name: string, policy_before: string | null, policy_after: string | null,
 *   settings: { key: string, before: Setting | null, after: Setting | null }[], ignored: { key: string, reason: string }[]
 * }} PolicyEffect
 */

/** @typedef {{ summary: string, destroyed: number, expiring_queues: number, total: number, queues: { name: string, summary: string }[] }} Losses */

/** @typedef {{ vhost: string, summary: string, losing: number, total: number, items: PolicyEffect[], loss: Losses }} PolicyPreview */

/**
 * @typedef {{
 *   exchange: string, routing_key: string, redelivered: boolean, properties: Table, payload: string, payload_encoding: string, payload_bytes: number,
 *   payload_truncated?: boolean, payload_unpacked?: boolean
 * }} Content
 */

/**
 * @typedef {{
 *   id: string, state: string, arrived_at: number, due_at?: number, reason?: string, stream_offset?: number, delivery_count: number,
 *   replay_to: string | null
 * } & Content} Message
 */

/**
 * @typedef {{
 *   id: string, action: string, source_type: string, source: string, user: string, preview: boolean, until: number, state: string, reason: string,
 *   preview_id?: string, started_at: number, total: number, scanned: number, matched: number, done: number, bytes: number, left: Record<string, number>,
 *   targets: { queue: string, exists: boolean, durable: boolean, messages: number }[]
 * }} Repair
 */

/** @template [T=unknown] @typedef {{ component: string, vhost: string, name: string, value: T, paused?: boolean }} Parameter */

/**
 * @typedef {{
 *   vhost: string, name: string, node: string, state: 'starting' | 'running' | 'blocked' | 'terminated' | 'paused' | 'deleting',
 *   error: string, error_at?: string, forwarded: number, lag: number, rate: number, details: Record<string, string>
 * }} LinkStatus
 */

/**
 * @typedef {{
 *   id: string, type: string, upstream: string, uri: string, exchange?: string, upstream_exchange?: string, queue?: string, upstream_queue?: string,
 *   last_error: string, last_error_at?: string
 * } & LinkStatus} FederationLink
 */

export {};
