"""What the checks share: an application, its worker process and bounded waits."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from typing import Any

import tasks

WAIT_SECONDS = 30

Note = dict[str, Any]


class CheckFailed(Exception):
    """The broker did something other than what RabbitMQ does."""


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        raise CheckFailed(f"{what}: got {got!r:.500}, want {want!r:.500}")


class Deployment(ExitStack):
    """One application with at most one worker. Leaving it kills the worker and deletes its queues."""

    def __init__(self, queue_type: str) -> None:
        super().__init__()
        self.name = f"conformance.celery.{uuid.uuid4().hex}"
        self.app = self.enter_context(tasks.create_app(self.name, queue_type))
        self.command = [sys.executable, tasks.__file__, self.name, queue_type]
        self.worker_name = ""
        self._worker: subprocess.Popen[bytes] | None = None
        self._log = self.enter_context(tempfile.TemporaryFile("a+", errors="replace"))  # noqa: SIM115
        connection = self.enter_context(self.app.connection_for_read())
        self._channel: Any = connection.channel()  # py-amqp's, which has no type stubs
        self.callback(self._delete_topology)
        self._notes = self.enter_context(connection.SimpleQueue(f"{self.name}.notes", no_ack=True))
        self._unread: list[Note] = []
        self.callback(self.kill_worker)

    def _delete_topology(self) -> None:
        for suffix in ("", ".notes"):
            self._channel.queue_delete(self.name + suffix)
        for suffix in ("", ".notes", ".events", ".pidbox"):
            self._channel.exchange_delete(self.name + suffix)
        self._channel.exchange_delete(f"reply.{self.name}.pidbox")

    def ensure_worker(self) -> None:
        """Starts a prefork worker with one child, unless it runs, and waits until it consumes."""
        if self._worker:
            return
        self.worker_name = f"{uuid.uuid4().hex}@conformance"
        self._worker = subprocess.Popen(
            [*self.command, "worker", "--concurrency=1", "--loglevel=INFO", "--hostname", self.worker_name],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # so that one signal reaches its child too
        )
        self.take_note("ready")

    def stop_worker(self) -> None:
        """Lets the worker, if any, finish and acknowledge its tasks and close its connections."""
        if self._worker:
            self._worker.terminate()
            expect("the worker's exit status", self._worker.wait(WAIT_SECONDS), 0)
            self._worker = None

    def kill_worker(self) -> None:
        if self._worker:
            with suppress(ProcessLookupError):
                os.killpg(self._worker.pid, signal.SIGKILL)
            self._worker.wait()
            self._worker = None

    def worker_log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def take_note(self, event: str, task_id: str | None = None) -> Note:
        """Waits for the oldest unread note of that event, about that task if one is given."""
        deadline = time.monotonic() + WAIT_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            for note in self._unread:
                if note["event"] == event and task_id in (None, note.get("id")):
                    self._unread.remove(note)
                    return note
            with suppress(self._notes.Empty):
                self._unread.append(self._notes.get(timeout=left).payload)
        raise CheckFailed(f"waited {WAIT_SECONDS} s for the worker's note {event!r}")

    def ready_tasks(self) -> int:
        """Returns how many tasks wait in the queue, undelivered."""
        return int(self._channel.queue_declare(self.name, passive=True).message_count)
