"""Runs client applications against one broker, whose address they read from AMQP_URL.

If AMQP_URL is set, that is the broker. Otherwise this starts Leveret on free loopback ports with an
empty data folder, and afterwards requires it to exit 0 on SIGTERM. Exits 1 if anything fails.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque

START_SECONDS = 60
APPLICATION_SECONDS = 240
STOP_SECONDS = 30


class Broker:
    def __init__(self, binary: str, data_dir: str) -> None:
        listeners = ["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
        self._process = subprocess.Popen(
            [binary, "serve", "--data-dir", data_dir, *listeners],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self.log_tail: deque[str] = deque(maxlen=200)
        self._address: str | None = None
        self._complete = False
        self._settled = threading.Event()  # start-up is complete, or the log has ended
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        for line in self._process.stdout or ():
            self.log_tail.append(line)
            if not self._complete:
                self._address = self._address or amqp_address(line)
                if "Server startup complete" in line:
                    self._complete = True
                    self._settled.set()
        self._settled.set()

    def wait_for_url(self) -> str:
        if not self._settled.wait(START_SECONDS):
            raise RuntimeError(f"the broker did not start within {START_SECONDS} s")
        if not self._complete:
            raise RuntimeError("the broker exited during start-up")
        if not self._address:
            raise RuntimeError("the broker started without logging its AMQP listener")
        return f"amqp://guest:guest@{self._address}/"

    def stop(self) -> list[str]:
        """Ends the process, and returns what was wrong with the way it ended."""
        try:
            if (status := self._process.poll()) is not None:
                return [f"the broker exited by itself, with status {status}"]
            self._process.send_signal(signal.SIGTERM)
            status = self._process.wait(STOP_SECONDS)
            return [f"the broker exited with status {status} on SIGTERM"] if status else []
        except subprocess.TimeoutExpired:
            return [f"the broker was still running {STOP_SECONDS} s after SIGTERM"]
        finally:
            self._process.kill()
            self._process.wait()
            self._reader.join(STOP_SECONDS)


def amqp_address(line: str) -> str | None:
    """Returns the address in the log line that announces the AMQP listener."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry.get("address") if isinstance(entry, dict) and entry.get("protocol") == "amqp" else None


def run_applications(commands: list[str], url: str) -> list[str]:
    """Runs every command, even after one fails, and returns the failures."""
    failures = []
    for command in commands:
        print(f"--- {command}", flush=True)
        try:
            subprocess.run(
                shlex.split(command),
                env={**os.environ, "AMQP_URL": url},
                stdin=subprocess.DEVNULL,
                timeout=APPLICATION_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            failures.append(str(error))
    return failures


def run_on_own_broker(binary: str, commands: list[str]) -> list[str]:
    failures = []
    with tempfile.TemporaryDirectory(prefix="leveret-conformance-") as data_dir:
        broker = Broker(binary, data_dir)
        try:
            failures += run_applications(commands, broker.wait_for_url())
        except RuntimeError as error:
            failures.append(str(error))
        finally:
            failures += broker.stop()
    if failures:
        print("--- the end of the broker's log\n" + "".join(broker.log_tail), end="", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the leveret binary; unused if AMQP_URL is set")
    parser.add_argument("commands", nargs="+", help="one quoted command line for each application")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that no child outlives us

    if url := os.environ.get("AMQP_URL"):
        failures = run_applications(args.commands, url)
    else:
        failures = run_on_own_broker(args.binary, args.commands)
    for failure in failures:
        print(f"conformance: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
