"""Sends objects between processes, and signal without copying it."""

import io
import mmap
import os
import pickle
import socket
import struct
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

SHARED_SAMPLES = 100_000
"""Less signal is quicker to copy."""
_HEAD = struct.Struct("Q")


class SharedSignal:
    """Read-only samples in a nameless file in memory, which goes when its last user does."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def of(cls, signals: Sequence[NDArray[np.int16]]) -> Self | NDArray[np.int16]:
        """The signals end to end: as a plain array if they are short, or cannot be shared."""
        if sum(map(len, signals)) >= SHARED_SAMPLES:
            with suppress(OSError, AttributeError):  # Only Linux has it, and may limit its size.
                shared = cls(os.memfd_create("catcaller-signal"))
                with open(shared.descriptor, "wb", 1 << 16, closefd=False) as file:
                    file.writelines(signal.data for signal in signals)
                return shared
        return np.concatenate([np.empty(0, np.int16), *signals])

    @cached_property
    def array(self) -> NDArray[np.int16]:
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        return np.frombuffer(mmap.mmap(self.descriptor, 0, flags, mmap.PROT_READ), np.int16)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.descriptors: list[int] = []

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, SharedSignal):
            return NotImplemented
        self.descriptors.append(obj.descriptor)
        return SharedSignal, (len(self.descriptors) - 1,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytearray, shared: list[SharedSignal]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def find_class(self, module_name: str, global_name: str) -> Any:
        found = super().find_class(module_name, global_name)
        return self._shared.__getitem__ if found is SharedSignal else found


def send(connection: socket.socket, message: object) -> None:
    pickler = _Pickler(data := io.BytesIO())
    pickler.dump(message)
    socket.send_fds(connection, [_HEAD.pack(data.tell())], pickler.descriptors)
    connection.sendall(data.getbuffer())


def receive(connection: socket.socket) -> Any:
    """Raises `EOFError` if the other end has gone."""
    head, descriptors, flags, _ = socket.recv_fds(connection, _HEAD.size, 4)
    shared = list(map(SharedSignal, descriptors))
    if flags & socket.MSG_CTRUNC:
        raise MemoryError("too many open files to share signal: raise `ulimit -n`")
    if len(head) < _HEAD.size:
        raise EOFError
    (size,) = _HEAD.unpack(head)
    rest = memoryview(data := bytearray(size))
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return _Unpickler(data, shared).load()
