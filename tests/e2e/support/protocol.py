"""A client of the protocol that shares no code with libdgemma, so that each checks the other."""

import collections
import contextlib
import mmap
import os
import socket
import struct

import msgpack

TIMEOUT = float(os.environ.get("DG_TEST_TIMEOUT", 120))  # seconds; only a hang reaches it


class RemoteError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code = error["code"]
        self.message = error["message"]


class Ring:
    def __init__(self, fd):
        self.fd = fd
        self.memory = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
        magic, self.offset, self.capacity = struct.unpack_from("<4sIQ", self.memory)
        assert magic == b"DGR1"
        self.read = 0
        self.unpacker = msgpack.Unpacker()

    @property
    def written(self):
        return struct.unpack_from("<Q", self.memory, 64)[0]

    def take_events(self):
        written = self.written
        assert 0 <= written - self.read <= self.capacity
        while self.read < written:
            start = self.read % self.capacity
            size = min(written - self.read, self.capacity - start)
            self.unpacker.feed(self.memory[self.offset + start : self.offset + start + size])
            self.read += size
        return list(self.unpacker)

    def close(self):
        self.memory.close()
        os.close(self.fd)


class Client:
    """One connection. Nothing is read, and so nothing acknowledged, except while a method here waits."""

    def __init__(self, path, ring=False):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.unpacker = msgpack.Unpacker()
        self.last_id = 0
        self.responses = {}  # id: (error, result)
        self.events = collections.defaultdict(collections.deque)  # id: events not yet taken
        self.wakes = 0
        self.closing = None  # why the daemon hung up
        self.ring = None
        try:
            self.socket.connect(str(path))
        except OSError:
            self.close()
            raise
        if ring:
            self.hello = self.call("hello", version=1, client="tests", ring=True)
            assert self.ring, "hello carried no descriptor"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()
        if self.ring:
            self.ring.close()
            self.ring = None

    def send_message(self, message):
        self.socket.sendall(msgpack.packb(message))

    def send(self, method, /, **options):
        """Start a request and return its id."""
        self.last_id += 1
        self.send_message([0, self.last_id, method, [options] if options else []])
        return self.last_id

    def receive(self):
        """Wait for bytes and file the messages in them. Raises EOFError when the daemon hangs up."""
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
        except ConnectionResetError as reset:
            raise EOFError from reset
        if not data:
            raise EOFError
        if fds:
            self.ring = Ring(fds[0])
        self.unpacker.feed(data)
        for message in self.unpacker:
            match message:
                case [1, request, error, result]:
                    self._drain_ring()
                    self.responses[request] = (error, result)
                case [2, "event", [event]]:
                    self.events[event["id"]].append(event)
                case [2, "wake", []]:
                    self.wakes += 1
                    self._drain_ring()
                    with contextlib.suppress(ConnectionError):  # why it hung up may still be unread
                        self.send_message([2, "ack", [self.ring.read]])
                case [2, "closing", [error]]:
                    self.closing = RemoteError(error)
                case _:
                    raise AssertionError(f"unexpected message {message!r}")

    def _drain_ring(self):
        for event in self.ring.take_events() if self.ring else []:
            self.events[event["id"]].append(event)

    def result(self, request):
        """Wait for a request's response. Raises RemoteError when it failed."""
        while request not in self.responses:
            self.receive()
        error, result = self.responses[request]
        if error is not None:
            raise RemoteError(error)
        return result

    def call(self, method, /, **options):
        return self.result(self.send(method, **options))

    def next_event(self, request, type=None):
        """Wait for a request's next event; with a type, skip those of other types."""
        while True:
            while not self.events[request]:
                assert request not in self.responses, f"no {type or 'further'} event before the response"
                self.receive()
            event = self.events[request].popleft()
            if type in (None, event["type"]):
                return event

    def stream(self, method="generate", /, **options):
        """Run a streamed request to its end and return (events, result)."""
        request = self.send(method, stream=True, **options)
        result = self.result(request)
        return list(self.events.pop(request, [])), result

    def wait_closed(self):
        """Read until the daemon hangs up."""
        try:
            while True:
                self.receive()
        except EOFError:
            pass


def joined(events, type="text"):
    return "".join(event["text"] for event in events if event["type"] == type)


def user(text):
    """The `messages` of a conversation with one turn."""
    return [{"role": "user", "content": text}]
