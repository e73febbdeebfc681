// Package relay lets a client of any node use any queue, wherever that is led.
// It promises that what one node asks of a queue happens once and in order, and
// that a consumer keeps its place and its unacknowledged messages, also when the
// queue's leader changes. Replication is left to package replica, and the rules
// of a queue to packages queue and vhost. A vhost sees only a backend.Queue.
//
// # Proxies and leaders
//
// On every node, each queue is a [proxy], and that is all that the node's
// clients see. On the one node that leads the queue there is also a [leader],
// which has the real queue for one Raft term. The clients of that node go
// through its proxy too, so a change of leader is the same for all. A transient
// queue has no replicas, and one leader for as long as it exists.
//
//	        any node                          the node that leads
//	client → proxy ──── requests: ops ──────→ leader → queue → Raft log
//	client ← proxy ←─── events: answers, ──── leader ← queue
//	                    deliveries
//	         proxy ←─── reports: who leads, the queue's counts
//
// A proxy turns each thing that it is asked into an [op]. ops.go lists them,
// and is the best place to start. They are of three classes:
//
//   - A [write], such as a publish or an ack, changes what is stored. It is
//     answered once a majority of the replicas have it.
//   - A [call], such as a subscription or a get, is answered in line with the deliveries.
//   - A [notice] is a consumer's flow control, and gets no answer.
//
// The leader carries them out one at a time, as tasks (carryout.go, tasks.go). It
// knows each node as an [origin], which has that node's consumers and the messages
// that they hold. The proxy remembers those messages too (holds.go).
//
// A new op needs a type in ops.go, an [opKind] and a case in both pack and unpack
// in frames.go, and a case in carryout.go.
//
// # From a publish to its confirm and its delivery
//
//  1. [proxy.Append] cuts a batch into publishOps (publish.go), which go to the
//     leader in a requests frame (sending.go).
//  2. [leader.carryOutWrites] appends them to the queue. Its journal, a replica.Term,
//     collects the queue's changes and the origin's into one log entry.
//  3. The queue may at once deliver a message to [remoteConsumer.Receive]. That makes
//     an event, which waits in the outbox of the consumer's node (outbox.go).
//  4. When a majority has the entry, [leader.Committed] sends the publisher's node the
//     number of its last write, and lets the outboxes go (commit.go).
//  5. [proxy.receive] takes both. It answers the ops through that number, and the
//     session then confirms them. It hands a delivery to its [consumer].
//
// The entry's records reach the store later, when package replica replays them.
// A confirm waits for that only if the entry has large bodies. The queue waits for
// it before it reads the store (termstore.go).
//
// # Numbering and resending
//
// A proxy numbers its ops, and keeps each until it is answered (sending.go).
// Whenever some may have been lost, it sends all of those again. The leader stores
// the number of each node's last write in the same log entry as that write's effect
// (origin.go). So any later leader can tell a write that it has from one that it
// lacks, and carries out only the second. A call is simply carried out again.
//
// # A change of leader
//
// A proxy learns who leads from the reports, which a leader sends to all nodes
// (reports.go). It then attaches: it picks a new attachment number, and sends an
// [inventory] of its consumers and of the messages that they hold, followed by
// the unanswered ops. Both ends ignore the frames of any older attachment. The
// leader makes its queue agree with the inventory (attach.go). A proxy attaches
// anew in the same way after its peer connection was down.
//
// A new leader first waits a short while for the live nodes that had consumers or
// messages, so that it gives those messages to no one else (recovery.go). What a
// lost node held is requeued. A leader sends nothing that the next one could
// undo: a delivery waits until its message is committed (outbox.go, commit.go).
//
// # Consumers
//
// A consumer has two halves. The queue delivers to a [remoteConsumer] at the
// leader, which sends ahead as far as its credit and a window of bytes allow.
// The [consumer] at the proxy buffers that, hands it to the client, and says how
// much the client has taken. If the client takes no more, the consumer pauses and
// gives its buffer back, so that other consumers get those messages. What all
// consumers together may cost a leader is bounded in allowance.go.
//
// # Large bodies
//
// A large body is stored apart from its message as a blob, and frames only name
// it. Before a frame does, its sender lends the blob to the other node, which
// fetches it unless it has it already (bodies.go, and package bodies).
//
// # The rest
//
// A deletion with a condition is in condemn.go, an auto-delete queue's in
// abandon.go, and an exchange's deduplication in turns.go. damage.go hands a damaged
// queue to a better replica, freeze.go notices that this process has stood still,
// and termstore.go gives back a leader's pins when its term ends. frames.go has all
// that crosses the network, and level1.go what is done only at level 1, where a
// peer may be of the first release.
//
// # Locks
//
// At a proxy the order is a vhost's lock, proxy.mu, a receiver's own lock. At a
// leader it is the unitMu of its replica.Term, the queue's lock, leader.mu, an
// allowance's lock. Relay.mu comes last of all.
package relay
