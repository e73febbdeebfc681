"""`check_example.py QUEUE COMMAND...` runs an example, and checks what it prints and leaves in QUEUE."""

import subprocess
import sys

from client import Client, expect

RUN_SECONDS = 180  # `go run` may compile first

if __name__ == "__main__":
    queue, *command = sys.argv[1:]
    printed = subprocess.check_output(command, text=True, timeout=RUN_SECONDS).splitlines()
    expect("output", printed, [f"{verb} order {n}" for verb in ("confirmed", "processed") for n in (1, 2, 3)])
    with Client() as client:
        expect("orders left unacknowledged", client.ready(queue), 0)
        client.channel.queue_declare(queue, durable=True)  # refused if the example's queue is transient
        client.channel.queue_delete(queue)
    print(f"ok   {queue}")
