"""Runs the Celery checks against the broker at AMQP_URL.

They share a worker, so the first failure ends the run, with the worker's log and status 1.
"""

import os
import signal
import sys

from checks import CHECKS_BY_QUEUE_TYPE
from deployment import Deployment

# Less than run.py allows, as its SIGKILL would leave the worker running.
RUN_SECONDS = 200


def unwind(number: int, _: object) -> None:
    sys.exit(f"celery: ended by {signal.Signals(number).name}")


def main() -> None:
    if not os.environ.get("AMQP_URL"):
        sys.exit("celery: set AMQP_URL to the broker, or run `make conformance`")
    signal.signal(signal.SIGTERM, unwind)
    signal.signal(signal.SIGALRM, unwind)
    signal.alarm(RUN_SECONDS)

    for queue_type, checks in CHECKS_BY_QUEUE_TYPE.items():
        with Deployment(queue_type) as site:
            for check in checks:
                try:
                    check(site)
                except BaseException:
                    print(f"FAIL {queue_type} {check.__name__}\n{site.worker_log()}", flush=True)
                    raise
                print(f"ok   {queue_type} {check.__name__}", flush=True)
    print(f"celery: {sum(map(len, CHECKS_BY_QUEUE_TYPE.values()))} passed")


if __name__ == "__main__":
    main()
