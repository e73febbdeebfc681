"""Publishes three orders, waits for the broker to confirm each, and then consumes and acknowledges them.

Start a broker, and run: pip install 'pika>=1.5' && python examples/python/orders.py
"""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
QUEUE = "example.python.orders"
ORDERS = ["order 1", "order 2", "order 3"]

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()

    # A message survives a restart if its queue is durable and it is persistent.
    channel.queue_declare(QUEUE, durable=True)
    persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)

    # pika calls back on a thread of its own, and these hand the broker's answers to this one.
    # A message that reaches no queue is confirmed too. If it is mandatory, it is returned first.
    answers: SimpleQueue[object] = SimpleQueue()
    channel.confirm_delivery(lambda frame: answers.put(frame.method))
    channel.add_on_return_callback(lambda _channel, method, _properties, _body: answers.put(method))

    for order in ORDERS:
        # The default exchange, "", routes to the queue that the key names.
        channel.basic_publish("", QUEUE, order.encode(), persistent, mandatory=True)
        # For throughput, publish many and then wait for their confirms.
        answer = answers.get(timeout=30)
        if not isinstance(answer, Basic.Ack):
            sys.exit(f"{order} was not stored: {answer}")
        print("confirmed", order)

    # Hold at most ten unacknowledged messages at a time.
    channel.basic_qos(prefetch_count=10)
    deliveries: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
    channel.basic_consume(
        QUEUE, lambda _channel, method, _properties, body: deliveries.put((method.delivery_tag, body))
    )

    for _ in ORDERS:
        tag, body = deliveries.get(timeout=30)
        print("processed", body.decode())
        # Acknowledge after the work: if the program dies first, the message is delivered again.
        channel.basic_ack(tag)
