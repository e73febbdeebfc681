"""The Celery application. `tasks.py NAME QUEUE_TYPE ARGS...` is the `celery` command for it.

A worker tells the checks what it does by notes, which it sends to the queue NAME.notes.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from typing import Any

from celery import Celery, Task, current_app, shared_task, signals
from celery.worker.request import Request
from kombu import Exchange, Queue


def create_app(name: str, queue_type: str) -> Celery:
    """Returns an application whose queues and exchanges are named after it, bar the delay queues."""
    arguments: dict[str, object] = {"x-queue-type": queue_type}
    if queue_type == "classic":
        arguments["x-max-priority"] = 9
    app = Celery(name, broker=os.environ["AMQP_URL"], backend="rpc://")
    app.conf.update(
        # Native delayed delivery cannot reach a direct exchange.
        task_queues=[Queue(name, Exchange(name, "topic"), routing_key="work", queue_arguments=arguments)],
        task_default_queue=name,
        task_acks_late=True,
        broker_transport_options={"confirm_publish": True},
        control_exchange=name,
        event_exchange=f"{name}.events",
    )
    return app


def note(event: str, **details: object) -> None:
    with (
        current_app.connection_for_write() as connection,
        connection.SimpleQueue(f"{current_app.main}.notes") as notes,
    ):
        notes.put({"event": event, "time": time.time(), **details})


@signals.worker_ready.connect
def note_ready(**_: object) -> None:
    note("ready")


@signals.task_received.connect
def note_delivery(request: Request, **_: object) -> None:
    deaths = request.message.headers.get("x-death") or []
    note("delivered", id=request.id, expired_in=[death["queue"] for death in deaths])


@shared_task(name="echo", bind=True)
def echo(task: Task[Any, Any], value: object) -> object:
    note("ran", id=task.request.id)
    return value


@shared_task(name="divide")
def divide(dividend: int, divisor: int) -> float:
    return dividend / divisor


@shared_task(name="retry_twice", bind=True)
def retry_twice(task: Task[Any, Any]) -> int:
    if task.request.retries < 2:
        raise task.retry(countdown=1)
    return task.request.retries


@shared_task(name="hang_until_redelivered", bind=True)
def hang_until_redelivered(task: Task[Any, Any]) -> str | None:
    if not (task.request.delivery_info or {}).get("redelivered"):
        note("hanging", id=task.request.id)
        signal.pause()
    return task.request.hostname


if __name__ == "__main__":
    create_app(sys.argv[1], sys.argv[2]).start(sys.argv[3:])
