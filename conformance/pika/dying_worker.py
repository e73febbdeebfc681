"""Takes COUNT tasks from QUEUE, prints them, and dies without acknowledging or closing anything."""

import os
import sys

from client import Client, bodies

if __name__ == "__main__":
    queue, count = sys.argv[1], int(sys.argv[2])
    worker = Client()
    worker.channel.basic_qos(prefetch_count=count)
    tasks = worker.receive(worker.consume(queue, auto_ack=False), count)
    print(b" ".join(bodies(tasks)).decode(), flush=True)
    os._exit(0)
