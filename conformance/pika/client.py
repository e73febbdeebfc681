"""What the patterns share: a connection with pika's stock settings, bounded waits and checks."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

WAIT_SECONDS = 15


class CheckFailed(Exception):
    """The broker did something other than what RabbitMQ does."""


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        raise CheckFailed(f"{what}: got {got!r:.500}, want {want!r:.500}")


def unique(label: str) -> str:
    """Returns a name that no other run on the same broker has."""
    return f"conformance.pika.{label}.{uuid.uuid4().hex}"


@dataclass(frozen=True)
class Delivery:
    method: Basic.Deliver
    properties: BasicProperties
    body: bytes

    @property
    def tag(self) -> int:
        return self.method.delivery_tag or 0


def bodies(deliveries: list[Delivery]) -> list[bytes]:
    return [delivery.body for delivery in deliveries]


class Client(ExitStack):
    """One connection and one channel. Leaving it deletes what it declared, then closes it."""

    def __init__(self) -> None:
        super().__init__()
        self.connection = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))
        self.enter_context(self.connection)
        self.channel = self.connection.channel()

    def exchange(self, kind: str) -> str:
        name = unique(kind)
        self.channel.exchange_declare(name, kind)
        self.callback(lambda: self.connection.channel().exchange_delete(name))
        return name

    def durable_queue(self, label: str) -> str:
        name = unique(label)
        self.channel.queue_declare(name, durable=True)
        self.callback(lambda: self.connection.channel().queue_delete(name))
        return name

    def private_queue(self) -> str:
        """Declares a queue that the broker names, and deletes when this connection ends."""
        name = self.channel.queue_declare("", exclusive=True).method.queue
        if not isinstance(name, str) or not name.startswith("amq.gen-"):
            raise CheckFailed(f"the broker named a queue {name!r}, want amq.gen-...")
        return name

    def ready(self, queue: str) -> int | None:
        """Returns how many messages wait in the queue, undelivered."""
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def consume(self, queue: str, *, auto_ack: bool) -> list[Delivery]:
        """Starts a consumer. The list grows while this client waits."""
        inbox: list[Delivery] = []

        def on_message(
            _: BlockingChannel, method: Basic.Deliver, props: BasicProperties, body: bytes
        ) -> None:
            inbox.append(Delivery(method, props, body))

        self.channel.basic_consume(queue, on_message, auto_ack=auto_ack)
        return inbox

    def wait_until(self, what: str, done: Callable[[], bool]) -> None:
        """Handles what the broker sends, blocking on the socket, until done() holds."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not done():
            left = deadline - time.monotonic()
            if left <= 0:
                raise CheckFailed(f"waited {WAIT_SECONDS} s for {what}")
            self.connection.process_data_events(time_limit=left)

    def receive(self, inbox: list[Delivery], count: int) -> list[Delivery]:
        """Takes the next count deliveries out of the inbox."""
        self.wait_until(f"{count} deliveries", lambda: len(inbox) >= count)
        taken = inbox[:count]
        del inbox[:count]
        return taken
