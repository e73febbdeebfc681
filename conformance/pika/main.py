"""Runs the pika checks against the broker at AMQP_URL, and exits 1 if any fails."""

import faulthandler
import os
import sys
import traceback

from client import WAIT_SECONDS
from patterns import CHECKS


def main() -> int:
    if not os.environ.get("AMQP_URL"):
        sys.exit("pika: set AMQP_URL to the broker, or run `make conformance`")

    failed = 0
    for check in CHECKS:
        # pika waits for ever for a synchronous reply. This shows where, and exits 1.
        faulthandler.dump_traceback_later(4 * WAIT_SECONDS, exit=True)
        try:
            check()
        except Exception:  # noqa: BLE001 - reported and counted, so that the other checks still run
            failed += 1
            print(f"FAIL {check.__name__}\n{traceback.format_exc()}", flush=True)
        else:
            print(f"ok   {check.__name__}", flush=True)
    print(f"pika: {len(CHECKS) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
