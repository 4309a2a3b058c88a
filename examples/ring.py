"""Streams a reply through the ring. Needs only the msgpack package."""

import mmap
import os
import socket
import struct
import sys

import msgpack


def connect() -> socket.socket:
    daemon = socket.socket(socket.AF_UNIX)
    own = os.environ.get("XDG_RUNTIME_DIR", "/run") + "/dgemma/socket"
    if chosen := os.environ.get("DGEMMA_SOCKET"):
        daemon.connect(chosen)
    elif daemon.connect_ex(own):
        daemon.connect("/run/dgemma/socket")
    return daemon


daemon = connect()
daemon.sendall(msgpack.packb([0, 1, "hello", [{"ring": True}]]))
data, descriptors, _, _ = socket.recv_fds(daemon, 65536, 1)
if not descriptors:
    sys.exit("the ring cannot cross this socket")
ring = mmap.mmap(descriptors[0], 0, prot=mmap.PROT_READ)
_, offset, capacity = struct.unpack_from("<4sIQ", ring)

turn = {"role": "user", "content": "Count from 7 to 12"}
options = {"messages": [turn], "stream": True}
daemon.sendall(msgpack.packb([0, 2, "generate", [options]]))

messages, events, read = msgpack.Unpacker(), msgpack.Unpacker(), 0
while data:
    messages.feed(data)
    for message in messages:
        (written,) = struct.unpack_from("<Q", ring, 64)
        while read < written:
            size = min(written - read, capacity - read % capacity)
            start = offset + read % capacity
            events.feed(ring[start : start + size])
            read += size
        for event in events:
            if event["type"] == "text":
                print(event["text"], end="", flush=True)
        match message:
            case [2, "wake", _]:
                daemon.sendall(msgpack.packb([2, "ack", [read]]))
            case [1, 2, error, _]:
                print()
                sys.exit(error and error["message"])
    data = daemon.recv(65536)
sys.exit("the daemon hung up")
