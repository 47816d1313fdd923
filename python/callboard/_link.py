"""The actor's end of the socket to its worker."""

import array
import collections
import itertools
import select
import socket
import threading
from collections.abc import Callable

from ._actor_pb2 import Ask, Failure, FromActor, Grant, Identity, ToActor
from ._context import Call
from ._errors import WorkerError
from ._segments import Segments

_MAX_MESSAGE_BYTES = 256 << 20
_READ_BYTES = 64 << 10
_CONTROL_BYTES = socket.CMSG_SPACE(4 * 128)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_DONT_WAIT = int(socket.MSG_DONTWAIT)


class _Peer:
    """A socket that messages come on: the worker's, or one of the two of a driver's line."""

    def __init__(self, connection: socket.socket, calls: "_Peer | None" = None) -> None:
        self.socket = connection
        self.pieces: list[bytes] = []
        self.missing = 0
        # A line's cancellations are for the calls on its other socket, and may overtake them.
        self.calls = calls or self
        self.unanswered: dict[int, Call] = {}
        self.latest = 0
        self.unwanted: set[int] = set()

    def messages(self, data: bytes) -> list[ToActor]:
        """Returns the messages that data completes."""
        if self.pieces:
            self.pieces.append(data)
            self.missing -= len(data)
            if self.missing > 0:
                return []
            data, self.pieces = b"".join(self.pieces), []
        messages, start, size = [], 0, len(data)
        while (end := start + 4 + int.from_bytes(data[start : start + 4], "little")) <= size:
            messages.append(ToActor.FromString(data[start + 4 : end]))
            start = end
        if start < size:
            self.pieces, self.missing = [data[start:]], end - size
        return messages


class Link:
    """Has no thread of its own: whichever thread waits for a message reads the socket, for the others too."""

    def __init__(self, worker: socket.socket) -> None:
        self.identity = Identity()
        self.segments = Segments()
        self._worker = _Peer(worker)
        self._peers = {worker.fileno(): self._worker}
        self._poll = select.poll()
        self._poll.register(worker, select.POLLIN)
        self.closed = False
        self.on_read: Callable[[], None] | None = None
        """Is called after each read, by the thread that made it."""

        self._fds: collections.deque[int] = collections.deque()
        self.queued: collections.deque[Call] = collections.deque()
        self._grants: dict[int, Grant] = {}
        self._ask_ids = itertools.count(1)
        self._lock = threading.Lock()
        self._turn = threading.Condition(self._lock)
        self._reading = False
        self._waiting = 0

        self._sending = threading.Lock()
        self._released: collections.deque[int] = collections.deque()

    def fileno(self) -> int:
        return self._worker.socket.fileno()

    def next_call(self) -> Call | None:
        """Waits for an invocation. Returns None once the worker has closed the socket."""
        if not self.queued:
            self._wait_for(self.queued.__len__)
        return self.queued.popleft() if self.queued else None

    def answer(self, call: Call, message: FromActor) -> None:
        peer = call._peer
        # Once the actor is being stopped, a driver hears of that from the worker.
        if not self.closed or peer is self._worker:
            self._send(peer, message)
        del peer.unanswered[call._id]

    def ask(self, ask: Ask) -> Grant:
        ask.id = number = next(self._ask_ids)
        self._send(self._worker, FromActor(ask=ask))
        self._wait_for(lambda: number in self._grants)
        grant = self._grants.pop(number, None)
        if grant is None:
            raise WorkerError(Failure.CODE_CANCELLED, "the worker has closed its socket")
        if grant.HasField("failure"):
            raise WorkerError(grant.failure.code, grant.failure.message)
        return grant

    def poll(self) -> None:
        """Takes in what has arrived, unless another thread is doing so."""
        with self._lock:
            if not self._reading and not self.closed:
                self._take_turn(_DONT_WAIT)

    def disown(self) -> None:
        """Keeps a forked child from reading or answering in its parent's place. It needs locks of its own."""
        self.closed = True
        self._lock, self._sending = threading.Lock(), threading.Lock()
        for peer in self._peers.values():
            peer.socket.close()

    def release(self, invocation: int) -> None:
        """Ends a lease. The garbage collector calls it, perhaps in the middle of a send."""
        self._released.append(invocation)
        self._send_releases()

    def _send(self, peer: _Peer, message: FromActor) -> None:
        data = message.SerializeToString()
        if len(data) > _MAX_MESSAGE_BYTES:
            raise ValueError(
                f"{len(data)} bytes are over the limit of {_MAX_MESSAGE_BYTES}; send large data as columns"
            )
        with self._sending:
            self._write(peer, data)
        if self._released:
            self._send_releases()

    def _send_releases(self) -> None:
        while self._released and self._sending.acquire(blocking=False):
            try:
                while self._released:
                    self._write(self._worker, FromActor(release=self._released.popleft()).SerializeToString())
            finally:
                self._sending.release()

    def _write(self, peer: _Peer, data: bytes) -> None:
        try:  # noqa: SIM105 - contextlib.suppress costs as much as the write
            peer.socket.sendall(len(data).to_bytes(4, "little") + data)
        except OSError:
            pass  # the peer is gone, which the next read shows

    def _wait_for(self, arrived: Callable[[], object]) -> None:
        with self._lock:
            while not arrived() and not self.closed:
                if self._reading:
                    self._waiting += 1
                    self._turn.wait()
                    self._waiting -= 1
                else:
                    self._take_turn(0)

    def _take_turn(self, flags: int) -> None:
        """Reads once. The caller holds the lock, which is let go meanwhile."""
        self._reading = True
        self._lock.release()
        try:
            if len(self._peers) == 1:
                self._read(self._worker, flags)
            else:
                for fd, _ in self._poll.poll(0 if flags else None):
                    self._read(self._peers[fd], flags)
        finally:
            self._lock.acquire()
            self._reading = False
            if self._waiting:
                self._turn.notify_all()
        if on_read := self.on_read:
            on_read()

    def _read(self, peer: _Peer, flags: int) -> None:
        try:
            data, controls, _, _ = peer.socket.recvmsg(_READ_BYTES, _CONTROL_BYTES, flags | _CLOSE_ON_EXEC)
        except BlockingIOError:
            return
        except ConnectionError:
            data, controls = b"", []
        if not data:
            self._lose(peer)
        for _, _, content in controls:
            self._fds.extend(array.array("i", content))
        for message in peer.messages(data):
            self._receive(peer.calls, message)

    def _lose(self, peer: _Peer) -> None:
        if peer is self._worker:
            self.closed = True
        else:
            self._poll.unregister(peer.socket)
            del self._peers[peer.socket.fileno()]
            peer.socket.close()
        for affected in self._peers.values() if self.closed else [peer]:
            for call in list(affected.unanswered.values()):
                call._cancel()

    def _take_fd(self) -> int:
        if not self._fds:
            raise OSError("a file descriptor did not arrive; raise the limit on open files (ulimit -n)")
        return self._fds.popleft()

    def _take_peer(self, calls: _Peer | None) -> _Peer:
        fd = self._take_fd()
        self._poll.register(fd, select.POLLIN)
        peer = self._peers[fd] = _Peer(socket.socket(fileno=fd), calls)
        peer.socket.setblocking(True)
        return peer

    def _receive(self, peer: _Peer, message: ToActor) -> None:
        kind = message.WhichOneof("message")
        if kind == "invoke":
            call = Call(self, message.invoke, peer)
            peer.latest = number = call._id
            peer.unanswered[number] = call
            if number in peer.unwanted:
                peer.unwanted.remove(number)
                call._cancelled = True
            self.queued.append(call)
        elif kind == "grant":
            self._grants[message.grant.id] = message.grant
        elif kind == "map":
            self.segments.add(message.map, self._take_fd())
        elif kind == "unmap":
            self.segments.remove(message.unmap)
        elif kind == "line":
            self._take_peer(self._take_peer(None))
        elif kind == "cancel":
            if cancelled := peer.unanswered.get(message.cancel):
                cancelled._cancel()
            elif message.cancel > peer.latest:
                peer.unwanted.add(message.cancel)
