"""The five patterns that most applications are made of.

To show that a message did not arrive, a check sends a later one down the same channel and waits for that.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from pika.exceptions import ChannelClosedByBroker, UnroutableError
from pika.spec import BasicProperties

from client import WAIT_SECONDS, CheckFailed, Client, bodies, expect

PERSISTENT = BasicProperties(delivery_mode=2)
DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"


def submit(producer: Client, queue: str, count: int) -> list[bytes]:
    """Queues count persistent tasks, and returns them once all are confirmed."""
    tasks = [f"task-{n}".encode() for n in range(count)]
    producer.channel.confirm_delivery()
    for task in tasks:
        producer.channel.basic_publish("", queue, task, PERSISTENT)
    return tasks


def work_queue_round_robin() -> None:
    with Client() as producer, Client() as first, Client() as second:
        queue = producer.durable_queue("tasks")
        inboxes = [(worker, worker.consume(queue, auto_ack=True)) for worker in (first, second)]
        tasks = submit(producer, queue, 10)
        shares = [bodies(worker.receive(inbox, 5)) for worker, inbox in inboxes]
        expect("idle workers take turns", sorted(shares), [tasks[0::2], tasks[1::2]])


def work_queue_prefetch() -> None:
    with Client() as producer, Client() as worker:
        queue = producer.durable_queue("tasks")
        tasks = submit(producer, queue, 10)
        worker.channel.basic_qos(prefetch_count=3)
        inbox = worker.consume(queue, auto_ack=False)

        held = worker.receive(inbox, 3)
        expect("first tasks", bodies(held), tasks[:3])
        expect("tasks held back by a prefetch of 3", worker.ready(queue), 7)

        worker.channel.basic_ack(held[1].tag, multiple=True)
        expect("tasks after acknowledging two", bodies(worker.receive(inbox, 2)), tasks[3:5])
        expect("tasks still held back", worker.ready(queue), 5)


def work_queue_fair_dispatch() -> None:
    with Client() as producer, Client() as busy, Client() as quick:
        queue = producer.durable_queue("tasks")
        tasks = submit(producer, queue, 10)
        for worker in (busy, quick):
            worker.channel.basic_qos(prefetch_count=1)
        expect(
            "the busy worker's task", bodies(busy.receive(busy.consume(queue, auto_ack=False), 1)), tasks[:1]
        )

        inbox = quick.consume(queue, auto_ack=False)
        for task in tasks[1:]:
            [delivery] = quick.receive(inbox, 1)
            expect("the quick worker's next task", delivery.body, task)
            quick.channel.basic_ack(delivery.tag)

        # What was acknowledged must not come back with what was not.
        quick.channel.close()
        busy.channel.close()
        inbox = producer.consume(queue, auto_ack=True)
        expect("the task that was never acknowledged", bodies(producer.receive(inbox, 1)), tasks[:1])
        producer.channel.basic_publish("", queue, b"end")
        expect("what follows it", bodies(producer.receive(inbox, 1)), [b"end"])


def work_queue_redelivery() -> None:
    with Client() as producer, Client() as survivor:
        queue = producer.durable_queue("tasks")
        tasks = submit(producer, queue, 5)
        command = [sys.executable, str(Path(__file__).with_name("dying_worker.py")), queue, "2"]
        taken = subprocess.check_output(command, timeout=2 * WAIT_SECONDS).split()
        expect("tasks that the dead worker held", taken, tasks[:2])

        # The broker may notice the death before or after the survivor starts, so only each group is ordered.
        got = survivor.receive(survivor.consume(queue, auto_ack=False), 5)
        expect("redelivered tasks", [d.body for d in got if d.method.redelivered], tasks[:2])
        expect("fresh tasks", [d.body for d in got if not d.method.redelivered], tasks[2:])


def publish_subscribe() -> None:
    with Client() as publisher, Client() as first, Client() as second:
        exchange = publisher.exchange("fanout")
        publisher.channel.confirm_delivery()
        publisher.channel.basic_publish(exchange, "", b"before anyone listened")

        queues = [first.private_queue(), second.private_queue()]
        first.channel.queue_bind(queues[0], exchange)
        second.channel.queue_bind(queues[1], exchange)
        first_inbox = first.consume(queues[0], auto_ack=True)
        second_inbox = second.consume(queues[1], auto_ack=True)

        events = [b"event", b"", bytes(range(256)) * 2000]  # the last takes several frames
        properties = BasicProperties(
            content_type="application/octet-stream",
            message_id="id-1",
            timestamp=1_700_000_000,
            headers={
                "text": "größe",
                "big": 2**40,
                "flag": True,
                "list": [1, "two"],
                "table": {"none": None},
            },
        )
        for event in events:
            publisher.channel.basic_publish(exchange, "ignored", event, properties)
        for got in (first.receive(first_inbox, 3), second.receive(second_inbox, 3)):
            expect("a subscriber's events", bodies(got), events)
            expect("properties", vars(got[0].properties), vars(properties))
            expect("origin", (got[0].method.exchange, got[0].method.routing_key), (exchange, "ignored"))

        first.channel.queue_unbind(queues[0], exchange)
        publisher.channel.basic_publish(exchange, "", b"later")
        publisher.channel.basic_publish("", queues[0], b"end")
        expect("after unbinding", bodies(first.receive(first_inbox, 1)), [b"end"])
        expect("while still bound", bodies(second.receive(second_inbox, 1)), [b"later"])


def topics() -> None:
    keys = ["order", "order.paid", "order.paid.eu", "invoice.paid", "invoice.sent.eu", "orders.paid"]
    subscriptions = [
        (["order.paid"], ["order.paid"]),
        (["order.*"], ["order.paid"]),
        (["order.#"], ["order", "order.paid", "order.paid.eu"]),
        (["*.*.eu"], ["order.paid.eu", "invoice.sent.eu"]),
        (["*.paid", "invoice.#"], ["order.paid", "invoice.paid", "invoice.sent.eu", "orders.paid"]),
        (["#"], keys),
        (["refund.#"], []),
    ]
    with Client() as publisher, Client() as subscriber:
        exchange = publisher.exchange("topic")
        queues = [subscriber.private_queue() for _ in subscriptions]
        for queue, (patterns, _) in zip(queues, subscriptions, strict=True):
            for pattern in patterns:
                subscriber.channel.queue_bind(queue, exchange, pattern)
        for key in keys:
            publisher.channel.basic_publish(exchange, key, key)

        for queue, (patterns, matches) in zip(queues, subscriptions, strict=True):
            publisher.channel.basic_publish("", queue, "end")
            got = subscriber.receive(subscriber.consume(queue, auto_ack=True), len(matches) + 1)
            expect(f"keys matching {patterns}", [d.body.decode() for d in got], [*matches, "end"])


def rpc(reply_queue: Callable[[Client], str]) -> None:
    """Two callers have five calls each in flight, and each must get its own answers."""
    with Client() as server, Client() as first, Client() as second:
        queue = server.durable_queue("rpc")
        requests = server.consume(queue, auto_ack=False)

        calls = []
        for caller, numbers in ((first, range(5)), (second, range(5, 10))):
            reply_to = reply_queue(caller)
            calls.append((caller, numbers, caller.consume(reply_to, auto_ack=True)))
            for n in numbers:
                properties = BasicProperties(reply_to=reply_to, correlation_id=f"call-{n}")
                caller.channel.basic_publish("", queue, str(n), properties)

        for request in reversed(server.receive(requests, 10)):
            properties = BasicProperties(correlation_id=request.properties.correlation_id)
            answer = str(int(request.body) ** 2)
            server.channel.basic_publish("", str(request.properties.reply_to), answer, properties)
            server.channel.basic_ack(request.tag)

        for caller, numbers, replies in calls:
            answers = {d.properties.correlation_id: int(d.body) for d in caller.receive(replies, 5)}
            expect("answers", answers, {f"call-{n}": n * n for n in numbers})


def rpc_reply_queue() -> None:
    rpc(Client.private_queue)


def rpc_direct_reply_to() -> None:
    rpc(lambda _: DIRECT_REPLY_TO)


def confirms() -> None:
    with Client() as publisher, Client() as consumer:
        queue = publisher.durable_queue("confirmed")
        tasks = submit(publisher, queue, 50)
        expect("messages queued once confirmed", consumer.ready(queue), 50)
        expect(
            "confirmed messages", bodies(consumer.receive(consumer.consume(queue, auto_ack=True), 50)), tasks
        )

        try:
            publisher.channel.basic_publish(f"{queue}.missing", "", b"lost")
        except ChannelClosedByBroker as closed:
            expect("reply code for a missing exchange", closed.reply_code, 404)
        else:
            raise CheckFailed("a publish to a missing exchange was confirmed")


def confirms_with_returns() -> None:
    with Client() as publisher:
        exchange, queue = publisher.exchange("direct"), publisher.durable_queue("routed")
        channel = publisher.channel
        channel.queue_bind(queue, exchange, "known")
        channel.confirm_delivery()

        # pika raises only if the return arrives before the confirm.
        try:
            channel.basic_publish(
                exchange, "unknown", b"returned", BasicProperties(message_id="m"), mandatory=True
            )
        except UnroutableError as error:
            [returned] = error.messages
            method = returned.method
            expect("reason", (method.reply_code, method.reply_text), (312, "NO_ROUTE"))
            expect("address", (method.exchange, method.routing_key), (exchange, "unknown"))
            expect("message", (returned.properties.message_id, returned.body), ("m", b"returned"))
        else:
            raise CheckFailed("an unroutable mandatory message was confirmed without a return")

        channel.basic_publish(exchange, "unknown", b"dropped")
        channel.basic_publish(exchange, "known", b"routed", PERSISTENT, mandatory=True)
        expect("the routed message", channel.basic_get(queue, auto_ack=True)[2], b"routed")
        expect("other messages", channel.basic_get(queue, auto_ack=True)[2], None)


CHECKS: list[Callable[[], None]] = [
    work_queue_round_robin,
    work_queue_prefetch,
    work_queue_fair_dispatch,
    work_queue_redelivery,
    publish_subscribe,
    topics,
    rpc_reply_queue,
    rpc_direct_reply_to,
    confirms,
    confirms_with_returns,
]
