"""The one socket between a sandbox and its caller: bounded JSON messages, and raw bytes."""

import json
import socket
from collections.abc import Iterator
from typing import Any, BinaryIO

MESSAGE_BYTES = 64 << 20

_CHUNK_BYTES = 1 << 20


class ChannelClosed(Exception):
    """The other end is gone."""


class Channel:
    """One end of the socket. Each message is a kind and a JSON body.

    The other end may send anything. What is malformed or unexpected raises ValueError.
    """

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, kind: str, body: Any = None) -> None:
        text = json.dumps([kind, body]).encode()
        self.send_bytes(len(text).to_bytes(8, "little") + text)

    def send_bytes(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except ConnectionError:
            raise ChannelClosed from None

    def send_file(self, file: BinaryIO, size: int) -> None:
        try:
            if size and self.socket.sendfile(file, 0, size) != size:
                raise ValueError("a file shrank while it was sent")
        except ConnectionError:
            raise ChannelClosed from None

    def receive(self, *expected: str) -> tuple[str, Any]:
        size = int.from_bytes(b"".join(self.chunks(8)), "little")
        if size > MESSAGE_BYTES:
            raise ValueError(f"a message has more than {MESSAGE_BYTES >> 20} MiB")
        try:
            kind, body = json.loads(b"".join(self.chunks(size)))
        except (TypeError, RecursionError):
            raise ValueError("a message is malformed") from None
        if expected and kind not in expected:
            raise ValueError(f"expected the message {' or '.join(expected)}")
        return str(kind), body

    def chunks(self, size: int) -> Iterator[bytes]:
        while size > 0:
            try:
                chunk = self.socket.recv(min(size, _CHUNK_BYTES))
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise ChannelClosed
            size -= len(chunk)
            yield chunk
