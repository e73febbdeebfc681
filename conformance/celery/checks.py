"""What a Celery application relies on its broker for."""

import json
import subprocess
import time
from collections.abc import Callable

from deployment import WAIT_SECONDS, CheckFailed, Deployment, expect

COUNTDOWN_SECONDS = 3


def priorities(site: Deployment) -> None:
    site.stop_worker()
    sent = {site.app.send_task("echo", [n], priority=n).id: n for n in (1, 9, 0, 5, 3, 7, 2, 8)}
    expect("tasks in the backlog", site.ready_tasks(), len(sent))
    site.ensure_worker()
    ran = sorted((site.take_note("ran", task_id)["time"], n) for task_id, n in sent.items())
    expect("priorities in the order run", [n for _, n in ran], [9, 8, 7, 5, 3, 2, 1, 0])


def results_over_rpc(site: Deployment) -> None:
    site.ensure_worker()
    # There are more than the worker prefetches, and the last one takes several frames.
    values = [*range(20), {"order": ["größe", 1.5, None]}, "x" * 500_000]
    results = [site.app.send_task("echo", [value]) for value in values]
    expect("results", [result.get(timeout=WAIT_SECONDS) for result in results], values)


def failure_over_rpc(site: Deployment) -> None:
    site.ensure_worker()
    error = site.app.send_task("divide", [1, 0]).get(timeout=WAIT_SECONDS, propagate=False)
    expect("the task's exception", type(error), ZeroDivisionError)


def inspect_ping(site: Deployment) -> None:
    site.ensure_worker()
    # Given a destination, the command ends at its reply and does not sit out the timeout.
    ping = ["inspect", "ping", "--json", f"--timeout={WAIT_SECONDS}", f"--destination={site.worker_name}"]
    replies = subprocess.check_output([*site.command, *ping], timeout=2 * WAIT_SECONDS)
    expect("replies", json.loads(replies), {site.worker_name: {"ok": "pong"}})


def run_countdown(site: Deployment) -> tuple[float, list[str]]:
    """Runs a task with a countdown. Returns how long the broker kept it, and the queues it expired in."""
    site.ensure_worker()
    start = time.time()
    result = site.app.send_task("echo", ["late"], countdown=COUNTDOWN_SECONDS)
    expect("the result", result.get(timeout=WAIT_SECONDS), "late")
    if (waited := site.take_note("ran", result.id)["time"] - start) < COUNTDOWN_SECONDS:
        raise CheckFailed(f"a countdown of {COUNTDOWN_SECONDS} s ran after {waited:.3f} s")
    delivery = site.take_note("delivered", result.id)
    return delivery["time"] - start, delivery["expired_in"]


def countdown_in_the_worker(site: Deployment) -> None:
    _, expired_in = run_countdown(site)
    expect("delay queues passed", expired_in, [])


def countdown_in_the_broker(site: Deployment) -> None:
    kept, expired_in = run_countdown(site)
    # Level n keeps a task for 2**n seconds, and x-death has the latest first.
    expect("delay queues passed", expired_in, ["celery_delayed_0", "celery_delayed_1"])
    if kept < COUNTDOWN_SECONDS - 0.002:  # each level counts in whole milliseconds
        raise CheckFailed(f"the broker delivered a countdown of {COUNTDOWN_SECONDS} s after {kept:.3f} s")


def retries(site: Deployment) -> None:
    """On a quorum queue each retry passes the same delay queue, which must not count as a cycle."""
    site.ensure_worker()
    expect("retries", site.app.send_task("retry_twice").get(timeout=WAIT_SECONDS), 2)


def worker_killed_in_a_task(site: Deployment) -> None:
    site.ensure_worker()
    interrupted = site.app.send_task("hang_until_redelivered")
    site.take_note("hanging", interrupted.id)
    prefetched = site.app.send_task("echo", ["behind"])
    site.take_note("delivered", prefetched.id)

    site.kill_worker()
    site.ensure_worker()
    expect("the worker that finished the task", interrupted.get(timeout=WAIT_SECONDS), site.worker_name)
    expect("the prefetched task's result", prefetched.get(timeout=WAIT_SECONDS), "behind")

    site.stop_worker()
    expect("tasks left", site.ready_tasks(), 0)


_ON_BOTH = [results_over_rpc, failure_over_rpc, inspect_ping, retries]

CHECKS_BY_QUEUE_TYPE: dict[str, list[Callable[[Deployment], None]]] = {
    "classic": [priorities, *_ON_BOTH, countdown_in_the_worker, worker_killed_in_a_task],
    "quorum": [*_ON_BOTH, countdown_in_the_broker, worker_killed_in_a_task],
}
