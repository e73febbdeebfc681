package version

// Plugins returns, sorted, those of RabbitMQ's whose work every node does. Of
// rabbitmq_sharding that is only its exchange type.
func Plugins() []string {
	return []string{
		"rabbitmq_auth_mechanism_ssl", "rabbitmq_consistent_hash_exchange", "rabbitmq_delayed_message_exchange", "rabbitmq_event_exchange",
		"rabbitmq_exchange_federation", "rabbitmq_federation", "rabbitmq_federation_common", "rabbitmq_federation_management",
		"rabbitmq_management", "rabbitmq_management_agent", "rabbitmq_message_deduplication", "rabbitmq_prometheus", "rabbitmq_queue_federation",
		"rabbitmq_random_exchange", "rabbitmq_sharding", "rabbitmq_shovel", "rabbitmq_shovel_management", "rabbitmq_web_dispatch",
	}
}
