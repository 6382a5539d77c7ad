"""Checkpoints of any number of shards, and a count of what is fetched of them."""

import re
import socket
import socketserver
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace

from safetensors.torch import load_file

from whisper_ray.checkpoints.manifest import Shard
from whisper_ray.checkpoints.tensor_file import write_tensors


def in_shards(checkpoint, count, folder):
    """A checkpoint of one shard, as `count` workers would have written it."""
    folder.mkdir(parents=True)
    whole, shards = load_file(checkpoint.folder / checkpoint.shards[0].file), []
    for rank in range(count):
        slices = {name: tensor.tensor_split(count)[rank] for name, tensor in whole.items()}
        name = f"rank-{rank:05d}-of-{count:05d}.safetensors"
        with (folder / name).open("wb") as file:
            shapes = {key: part.shape for key, part in slices.items()}
            shards.append(Shard(name, *write_tensors(file, shapes, slices.values())))
    return replace(checkpoint, folder=folder, shards=shards)


@contextmanager
def counting(port):
    """A proxy's port, and its count of `requests` and of the `bytes` that answer them."""
    counts = Counter()

    def relay(source, target, kind, count):
        with suppress(OSError):
            while data := source.recv(2**20):
                counts[kind] += count(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                back = (server, self.request, "bytes", len)
                threading.Thread(target=relay, args=back, daemon=True).start()
                relay(self.request, server, "requests", lambda d: bool(re.match(b"GET |HEAD ", d)))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy.server_address[1], counts
        proxy.shutdown()
