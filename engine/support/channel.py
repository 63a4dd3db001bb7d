"""Sends objects between processes, and signal without copying it."""

import copyreg
import io
import pickle
import socket
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .shared import MemoryFile

SMALL_ARRAY_BYTES, COUNT_BYTES = 10_000, 8

_arrived: ContextVar[list[MemoryFile]] = ContextVar("arrived")
"""What came with the message that this thread is unpickling."""


def _arrival(number: int) -> MemoryFile:
    return _arrived.get()[number]


def send(connection: socket.socket, message: object) -> None:
    """The number of pieces with any shared signal, then their sizes, then the pieces."""
    arrays, descriptors = [], []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        # Large arrays go beside the pickle: copying them into it would double the time of the GIL.
        if not (small := buffer.raw().nbytes < SMALL_ARRAY_BYTES):
            arrays.append(buffer.raw())
        return small

    def share(file: MemoryFile) -> tuple[Any, ...]:
        descriptors.append(file.descriptor)
        return _arrival, (len(descriptors) - 1,)

    pickler = pickle.Pickler(data := io.BytesIO(), 5, buffer_callback=is_small)
    pickler.dispatch_table = {**copyreg.dispatch_table, MemoryFile: share}
    pickler.dump(message)
    pieces = [data.getbuffer(), *arrays]
    head = np.array([len(pieces), *map(len, pieces)], np.int64)
    socket.send_fds(connection, [head[:1].data], descriptors)
    for piece in (head[1:].data, *pieces):
        connection.sendall(piece)


def _piece(connection: socket.socket, size: int) -> NDArray[np.uint8]:
    rest = (piece := np.empty(size, np.uint8)).data
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return piece


def receive(connection: socket.socket) -> Any:
    """Raises `EOFError` if the other end has gone."""
    head, descriptors, flags, _ = socket.recv_fds(connection, COUNT_BYTES, 4)
    shared = list(map(MemoryFile, descriptors))
    if flags & socket.MSG_CTRUNC:
        raise MemoryError("too many open files to share signal: raise `ulimit -n`")
    if len(head) < COUNT_BYTES:
        raise EOFError
    sizes = _piece(connection, COUNT_BYTES * np.frombuffer(head, np.int64)[0]).view(np.int64)
    data, *arrays = (_piece(connection, size) for size in sizes.tolist())
    token = _arrived.set(shared)
    try:
        return pickle.loads(data.data, buffers=arrays)
    finally:
        _arrived.reset(token)
