"""Follows docs/tutorial.md in one shell, and checks that each command prints what the page says.

A `console` block has commands after "$ ", each followed by its output, in which "…" matches any
text. A `python` block is saved under the name that the sentence before it gives. Only the node's two
ports are changed, to free ones on loopback.
"""

import argparse
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 240
# The shell prints this after each command, with the command's exit status.
SEPARATOR = "=== status "


@dataclass
class Step:
    command: str
    output: str = ""


def read_steps(page: str) -> list[Step]:
    steps = []
    for lead, language, text in re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?\n)```(?=\n)", page, re.DOTALL):
        if language == "console":
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, output = part.partition("\n")
                steps.append(Step(command, output))
        elif language == "python" and (name := re.search(r"as `(\w+\.py)`:$", lead)):
            steps.append(Step(f"cat > {name[1]} <<'END'\n{text}END"))
        else:
            sys.exit(f"tutorial: cannot run the {language} block after {lead!r}")
    if not steps:
        sys.exit("tutorial: the page has no commands")
    return steps


def free_addresses() -> tuple[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return f"127.0.0.1:{one.getsockname()[1]}", f"127.0.0.1:{other.getsockname()[1]}"


def run(steps: list[Step], folder: Path, environment: dict[str, str]) -> str:
    """Returns all that the shell printed, also if it ran out of time."""
    script = "".join(f'{step.command}\necho "{SEPARATOR}$?"\n' for step in steps)
    transcript = folder / "transcript"
    with transcript.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(PATIENCE_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # a node that the page left running
    return transcript.read_text()


def check(step: Step, output: str, status: int) -> None:
    killed = 128 + signal.SIGKILL
    wanted_status = killed if step.command.startswith("kill -9") else 0
    pattern = ".*".join(re.escape(part) for part in step.output.strip().split("…"))
    if status != wanted_status or not re.fullmatch(pattern, output.strip(), re.DOTALL):
        sys.exit(
            f"$ {step.command}\nexited with {status}, and printed:\n{output}The page has:\n{step.output}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("page", type=Path)
    args = parser.parse_args()

    amqp, http = free_addresses()
    page = args.page.read_text().replace("127.0.0.1:5672", amqp).replace("127.0.0.1:15672", http)
    steps = read_steps(page)
    with tempfile.TemporaryDirectory(prefix="leveret-tutorial-") as name:
        folder = Path(name)
        (folder / "leveret").symlink_to(args.binary.resolve())
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("LEVERET_", "RABBITMQ_"))}
        environment["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        environment["LEVERET_AMQP_LISTEN"] = amqp
        environment["LEVERET_HTTP_LISTEN"] = http
        transcript = run(steps, folder, environment)

    results = re.findall(rf"(.*?){SEPARATOR}(\d+)\n", transcript, re.DOTALL)
    for step, (output, status) in zip(steps, results, strict=False):
        check(step, output, int(status))
    if len(results) < len(steps):
        sys.exit(f"$ {steps[len(results)].command}\ndid not end. The shell printed:\n{transcript}")
    print(f"tutorial: all {len(steps)} steps did as the page says")


if __name__ == "__main__":
    main()
