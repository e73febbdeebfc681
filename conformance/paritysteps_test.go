package conformance

import (
	"strings"
)

// A parityStep is sent as each role in turn, unless it names one. $V is the
// test's vhost, and the start of its users' names.
type parityStep struct{ as, verb, path, body string }

func paritySteps() (steps []parityStep) {
	for line := range strings.Lines(parityScript) {
		var step parityStep
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if role, rest, hasRole := strings.Cut(line, ": "); hasRole && !strings.Contains(role, " ") {
			step.as, line = role, rest
		}
		step.verb, line, _ = strings.Cut(line, " ")
		step.path, step.body, _ = strings.Cut(line, " ")
		steps = append(steps, step)
	}
	return steps
}

const parityScript = `
GET overview
GET overview?msg_rates_age=60&msg_rates_incr=5&lengths_age=60&lengths_incr=5
GET overview?lengths_age=60000&lengths_incr=1
POST overview
OPTIONS overview
GET no-such-route
PUT no-such-route
GET version
GET auth
GET whoami
GET cluster-name/
PUT cluster-name {}
GET nodes
GET nodes/$NODE
GET nodes/$NODE/memory
GET nodes/$NODE/memory/relative
GET nodes/nobody@nowhere
GET auth/attempts/$NODE
GET auth/attempts/$NODE/source
GET feature-flags
PUT feature-flags/quorum_queue/enable {}
PUT feature-flags/none/enable {}
GET deprecated-features
management: POST rebalance/queues
monitoring: DELETE reset

GET aliveness-test/$V
GET aliveness-test/$V-none
GET healthchecks/node
GET health/checks/alarms
GET health/checks/local-alarms
GET health/checks/virtual-hosts
GET health/checks/node-is-quorum-critical
GET health/checks/certificate-expiration/1/days
GET health/checks/certificate-expiration/1/ages
GET health/checks/port-listener/$PORT
GET health/checks/port-listener/1
GET health/checks/port-listener/x
GET health/checks/protocol-listener/amqp091
GET health/checks/protocol-listener/mqtt
GET health/checks/is-in-service
GET health/checks/ready-to-serve-clients
GET health/checks/below-node-connection-limit
GET health/checks/reached-target-cluster-size
GET health/checks/metadata-store/initialized
GET health/checks/metadata-store/initialized/with-data
GET health/checks/quorum-queues-without-elected-leaders/vhost/$V/

GET connections/
GET connections?page=1&page_size=10
GET connections/$CONNECTION
GET connections/$CONNECTION?data_rates_age=60&data_rates_incr=5
GET connections/$CONNECTION/channels
GET connections/$CONNECTION/sessions
administrator: GET connections/none
administrator: DELETE connections/none
GET connections/username/$Vmanagement
GET vhosts/$V/connections
GET vhosts/$V/channels
GET vhosts/$V-none/connections
GET channels
GET channels/$CONNECTION%20(1)
administrator: GET channels/none
GET consumers
GET consumers/$V
GET consumers/$V-none

PUT exchanges/$V/x {"type":"topic","durable":true,"arguments":{"alternate-exchange":"amq.fanout"}}
PUT exchanges/$V/x {"type":"fanout","durable":true}
PUT exchanges/$V/y {"type":"direct","durable":"true","auto_delete":"false"}
PUT exchanges/$V/inner {"type":"fanout","internal":true}
PUT exchanges/$V/z {"type":"no-such-type"}
PUT exchanges/$V/z not json
PUT exchanges/$V/amq.new {"type":"direct"}
PUT exchanges/$V/forbidden2 {"type":"direct"}
PUT exchanges/$V-none/x {"type":"direct"}
GET exchanges
GET exchanges/$V
GET exchanges/$V?page=1&name=AMQ&page_size=2
GET exchanges/$V-none
GET exchanges/$V/x
GET exchanges/$V/amq.default
GET exchanges/$V/none
DELETE exchanges/$V/none
DELETE exchanges/$V/amq.direct
DELETE exchanges/$V/forbidden

PUT queues/$V/q {"durable":true,"arguments":{"x-max-length":100}}
PUT queues/$V/q {"durable":false}
PUT queues/$V/full {"durable":true,"arguments":{"x-max-length":0,"x-overflow":"reject-publish"}}
PUT queues/$V/bad {"durable":true,"arguments":{"x-message-ttl":"soon"}}
PUT queues/$V/amq.q {"durable":true}
PUT queues/$V/forbidden2 {"durable":true}
PUT queues/$V-none/q {}
GET queues
GET queues/detailed
GET queues/$V
GET queues/$V/
GET queues/$V?page=1&use_regex=true&pagination=false&name=%5Ebu.y$&page_size=100
GET queues/$V?page=1&sort=messages&sort_reverse=true&columns=name,messages,message_stats.publish_details.rate
GET queues/$V?page=9
GET queues/$V?page=0
GET queues/$V?page=1&page_size=501
GET queues/$V-none
GET queues/$V/busy
GET queues/$V/busy?lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5
GET queues/$V/quorum
GET queues/$V/own
GET queues/$V/forbidden
GET queues/$V/none
POST queues/$V/q {}
POST queues/$V/q/actions {"action":"sync"}
DELETE queues/$V/own
DELETE queues/$V/none
DELETE queues/$V/forbidden
DELETE queues/$V/busy?if-unused=true

POST bindings/$V/e/x/q/q {"routing_key":"a.b_c/#"}
POST bindings/$V/e/x/q/q {}
POST bindings/$V/e/x/q/q {"routing_key":"a b~"}
POST bindings/$V/e/x/q/q {"routing_key":"k","arguments":{"a":1}}
POST bindings/$V/e/x/e/y {"routing_key":"k"}
POST bindings/$V/e/none/q/q {}
POST bindings/$V/e/x/q/none {}
POST bindings/$V/e/amq.default/q/q {}
POST bindings/$V/e/forbidden/q/q {}
GET bindings
GET bindings/$V
GET bindings/$V-none
GET bindings/$V/e/x/q/q
GET bindings/$V/e/x/e/y
GET bindings/$V/e/x/q/q/a.b_c%252F%2523
GET bindings/$V/e/x/q/q/a%2Bb%257E
GET bindings/$V/e/x/q/q/~
GET bindings/$V/e/x/q/q/none
GET queues/$V/q/bindings
GET exchanges/$V/x/bindings/source
GET exchanges/$V/y/bindings/destination
DELETE exchanges/$V/x?if-unused=true
DELETE bindings/$V/e/x/q/q/~
DELETE bindings/$V/e/x/e/y/k

POST exchanges/$V/amq.default/publish {"routing_key":"q","properties":{"delivery_mode":2,"headers":{"h":1}},"payload":"hi","payload_encoding":"string"}
POST exchanges/$V//publish {"routing_key":"q","properties":{},"payload":"/w==","payload_encoding":"base64"}
POST exchanges/$V/y/publish {"routing_key":"nowhere","properties":{},"payload":"","payload_encoding":"string"}
POST exchanges/$V/y/publish {"routing_key":"k","properties":{"user_id":"other"},"payload":"","payload_encoding":"string"}
POST exchanges/$V/y/publish {"routing_key":"k","properties":{"expiration":"soon"},"payload":"","payload_encoding":"string"}
POST exchanges/$V/y/publish {"routing_key":"k","properties":{},"payload":"!","payload_encoding":"base64"}
POST exchanges/$V/y/publish {"routing_key":"k","properties":{},"payload":"","payload_encoding":"morse"}
POST exchanges/$V/y/publish {"routing_key":"k"}
POST exchanges/$V/amq.default/publish {"routing_key":"full","properties":{},"payload":"","payload_encoding":"string"}
POST exchanges/$V/inner/publish {"routing_key":"","properties":{},"payload":"","payload_encoding":"string"}
POST exchanges/$V/forbidden/publish {"routing_key":"","properties":{},"payload":"","payload_encoding":"string"}
POST exchanges/$V/none/publish {"routing_key":"","properties":{},"payload":"","payload_encoding":"string"}
GET exchanges/$V/y/publish
POST queues/$V/q/get {"ackmode":"ack_requeue_true","count":1,"encoding":"auto"}
POST queues/$V/q/get {"ackmode":"ack_requeue_false","count":"1","encoding":"base64","truncate":1}
POST queues/$V/q/get {"ackmode":"reject_requeue_true","count":5,"encoding":"auto"}
POST queues/$V/q/get {"ackmode":"peek","count":1,"encoding":"auto"}
POST queues/$V/q/get {"count":1}
POST queues/$V/own/get {"ackmode":"ack_requeue_true","count":1,"encoding":"auto"}
POST queues/$V/none/get {"ackmode":"ack_requeue_true","count":1,"encoding":"auto"}
POST queues/$V/forbidden/get {"ackmode":"ack_requeue_true","count":1,"encoding":"auto"}
DELETE queues/$V/q?if-empty=true
DELETE queues/$V/q/contents
DELETE queues/$V/none/contents
DELETE queues/$V/forbidden/contents
DELETE queues/$V/q
DELETE exchanges/$V/x

PUT policies/$V/p {"pattern":"^busy","definition":{"max-length":5},"priority":1,"apply-to":"queues"}
PUT policies/$V/bad {"pattern":".","definition":{"no-such-key":5}}
PUT policies/$V/bad {"definition":{"max-length":5}}
PUT policies/$V-none/p {"pattern":".","definition":{"max-length":5}}
PUT operator-policies/$V/p {"pattern":"^busy","definition":{"max-length":4},"apply-to":"queues"}
GET policies
GET policies/$V
GET policies/$V/p
GET policies/$V/none
GET operator-policies
GET operator-policies/$V
GET operator-policies/$V/p
PUT vhost-limits/$V/max-queues {"value":50}
PUT vhost-limits/$V/max-fun {"value":50}
PUT vhost-limits/$V-none/max-queues {"value":50}
GET vhost-limits
GET vhost-limits/$V
GET vhost-limits/$V-none
PUT parameters/federation-upstream/$V/u {"value":{"uri":"amqp://"}}
PUT parameters/federation-upstream/$V/bad {"value":{}}
PUT parameters/shovel/$V/bad {"value":{"src-queue":"q"}}
PUT parameters/no-such-component/$V/p {"value":{}}
PUT parameters/federation-upstream/$V-none/u {"value":{"uri":"amqp://"}}
administrator: PUT parameters/vhost-limits/$V/limits {"value":{"max-connections":9}}
administrator: PUT parameters/operator_policy/$V/o {"value":{"pattern":"^none","definition":{"max-length":4},"priority":0,"apply-to":"queues"}}
GET parameters
GET parameters/operator_policy
GET parameters/vhost-limits/$V
GET parameters/federation-upstream/$V/u
GET parameters/federation-upstream/$V/none
GET shovels/$V
GET shovels/$V-none
DELETE parameters/federation-upstream/$V/u
GET federation-links/$V
administrator: DELETE parameters/operator_policy/$V/o
DELETE policies/$V/p
DELETE operator-policies/$V/p
DELETE vhost-limits/$V/max-connections
PUT global-parameters/$V {"value":["a"]}
PUT global-parameters/$V {}
GET global-parameters/$V
GET global-parameters
DELETE global-parameters/$V

PUT vhosts/$V-2 {"description":"d","tags":"a,b","default_queue_type":"quorum"}
GET vhosts
GET vhosts/$V
GET vhosts/$V-none
POST vhosts/$V-2/deletion/protection
DELETE vhosts/$V-2
DELETE vhosts/$V-2/deletion/protection
POST vhosts/$V-2/start/$NODE
PUT users/$V-u {"password":"secret","tags":"management"}
PUT users/$V-u2 {"password_hash":"","tags":[]}
PUT users/$V-u3 {"password":"secret"}
PUT users/$V-u3 {"password_hash":"not base64!","tags":""}
PUT users/$V-u3 {"password":"secret","password_hash":"AAAA","tags":""}
GET users/
GET users/without-permissions
GET users/$V-u
GET users/$V-none
GET auth/hash_password/secret
PUT user-limits/$V-u/max-channels {"value":3}
PUT user-limits/$V-u/max-fun {"value":3}
PUT user-limits/$V-none/max-channels {"value":3}
GET user-limits
GET user-limits/$V-u
GET user-limits/$V-none
DELETE user-limits/$V-u/max-channels
DELETE user-limits/$V-none/max-channels
PUT permissions/$V/$V-u {"configure":"","write":".*","read":".*"}
PUT permissions/$V/$V-u {"configure":"(","write":".*","read":".*"}
PUT permissions/$V/$V-u {"configure":""}
PUT permissions/$V/$V-none {"configure":"","write":"","read":""}
PUT permissions/$V-none/$V-u {"configure":"","write":"","read":""}
PUT topic-permissions/$V/$V-u {"exchange":"amq.topic","write":"^a","read":"^b"}
PUT topic-permissions/$V/$V-none {"exchange":"amq.topic","write":"","read":""}
GET permissions/
GET permissions/$V/$V-u
GET permissions/$V/$V-u2
GET users/$V-u/permissions
GET users/$V-none/permissions
GET vhosts/$V/permissions
GET topic-permissions/
GET topic-permissions/$V/$V-u
GET users/$V-u/topic-permissions
GET vhosts/$V/topic-permissions
DELETE topic-permissions/$V/$V-u/amq.topic
DELETE topic-permissions/$V/$V-u
DELETE permissions/$V/$V-u
POST users/bulk-delete {"users":["$V-u2","$V-u3"]}
DELETE users/$V-u
DELETE vhosts/$V-2

monitoring: DELETE connections/$CONNECTION
monitoring: DELETE connections/username/$Vmanagement
management: DELETE connections/$CONNECTION
management: DELETE connections/username/$Vmanagement
`
