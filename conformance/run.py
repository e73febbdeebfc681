"""Runs client applications against one broker, whose address they read from AMQP_URL.

If AMQP_URL is set, that is the broker. Otherwise this starts Leveret on free loopback ports with an
empty data folder, and afterwards requires it to exit 0 on SIGTERM. Exits 1 if anything fails.

The applications also get the management API in AMQP_HTTP_URL, and RESTART_URL: a POST there kills
the broker, and is answered once it is back. For a broker that this did not start, set AMQP_HTTP_URL,
and RESTART_COMMAND to a shell command that does that.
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
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

START_SECONDS = 60
APPLICATION_SECONDS = 240
STOP_SECONDS = 30


class Broker:
    def __init__(self, binary: str, data_dir: str) -> None:
        self._command = [binary, "serve", "--data-dir", data_dir]
        self._addresses = {"amqp": "127.0.0.1:0", "http": "127.0.0.1:0"}  # until the log names the ports
        self.log_tail: deque[str] = deque(maxlen=200)
        self._start()

    def _start(self) -> None:
        listeners = ["--amqp-listen", self._addresses["amqp"], "--http-listen", self._addresses["http"]]
        self._process = subprocess.Popen(
            [*self._command, *listeners],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self._complete = False
        self._settled = threading.Event()  # start-up is complete, or the log has ended
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        for line in self._process.stdout or ():
            self.log_tail.append(line)
            if not self._complete:
                self._addresses.update(listener(line))
                if "Server startup complete" in line:
                    self._complete = True
                    self._settled.set()
        self._settled.set()

    def wait_for_urls(self) -> dict[str, str]:
        """Waits for start-up, and returns the environment that leads an application here."""
        if not self._settled.wait(START_SECONDS):
            raise RuntimeError(f"the broker did not start within {START_SECONDS} s")
        if not self._complete:
            raise RuntimeError("the broker exited during start-up")
        if any(address.endswith(":0") for address in self._addresses.values()):
            raise RuntimeError("the broker started without logging its listeners")
        return {
            "AMQP_URL": f"amqp://guest:guest@{self._addresses['amqp']}/",
            "AMQP_HTTP_URL": f"http://guest:guest@{self._addresses['http']}",
        }

    def kill_and_restart(self) -> None:
        if (status := self._process.poll()) is not None:
            raise RuntimeError(f"the broker had exited by itself, with status {status}")
        self._kill()
        self._start()
        self.wait_for_urls()

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join(STOP_SECONDS)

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
            self._kill()


def listener(line: str) -> dict[str, str]:
    """Returns the address by its protocol, if the log line announces a listener."""
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    announces = isinstance(entry, dict) and "protocol" in entry and "address" in entry
    return {entry["protocol"]: entry["address"]} if announces else {}


@contextmanager
def offer_restart(restart: Callable[[], object]) -> Iterator[dict[str, str]]:
    """Serves RESTART_URL on loopback, and yields the environment that names it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                restart()
            except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
                return
            self.send_response_only(HTTPStatus.NO_CONTENT)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"RESTART_URL": f"http://127.0.0.1:{server.server_port}/"}
        finally:
            server.shutdown()


def run_applications(commands: list[str], environment: dict[str, str]) -> list[str]:
    """Runs every command, even after one fails, and returns the failures."""
    failures = []
    for command in commands:
        print(f"--- {command}", flush=True)
        try:
            subprocess.run(
                shlex.split(command),
                env={**os.environ, **environment},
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
            with offer_restart(broker.kill_and_restart) as restart_url:
                failures += run_applications(commands, broker.wait_for_urls() | restart_url)
        except RuntimeError as error:
            failures.append(str(error))
        finally:
            failures += broker.stop()
    if failures:
        print("--- the end of the broker's log\n" + "".join(broker.log_tail), end="", flush=True)
    return failures


def run_on_other_broker(commands: list[str]) -> list[str]:
    if not (command := os.environ.get("RESTART_COMMAND")):
        return run_applications(commands, {})
    restart = partial(subprocess.check_call, ["sh", "-c", command], timeout=2 * START_SECONDS)
    with offer_restart(restart) as restart_url:
        return run_applications(commands, restart_url)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the leveret binary; unused if AMQP_URL is set")
    parser.add_argument("commands", nargs="+", help="one quoted command line for each application")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so that no child outlives us

    if os.environ.get("AMQP_URL"):
        failures = run_on_other_broker(args.commands)
    else:
        failures = run_on_own_broker(args.binary, args.commands)
    for failure in failures:
        print(f"conformance: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
