"""Sharing secrets among the processes of a run, so that each redacts the values that any of them has read."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamdag.process.message_pipe import MessageReceiver, MessageSender
from streamdag.redaction import Secret, registry


class SecretLog:
    """An unlinked file that every process appends to.

    A secret is appended before the code that read it can print it or send it on. With a pipe for each step, the
    runner could read a log line before the message that registers its secret.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._sender = MessageSender(descriptor)
        self._receiver = MessageReceiver()
        self._offset = 0

    def publish(self, secret: Secret) -> None:
        self._sender.send(secret)

    def receive(self) -> Iterator[Secret]:
        while data := os.pread(self.descriptor, 1 << 16, self._offset):
            self._offset += len(data)
            yield from self._receiver.feed(data)


@contextmanager
def share_secrets(directory: Path) -> Iterator[None]:
    """Share new secrets with the steps that are forked inside the block."""
    with tempfile.TemporaryFile(dir=directory) as file:
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        registry.exchange = SecretLog(file.fileno())
        try:
            yield
        finally:
            registry.list_secrets()  # receives the remaining secrets
            registry.exchange = None


def list_shared_descriptors() -> list[int]:
    """Return the file descriptors that a forked step must keep open."""
    return [registry.exchange.descriptor] if isinstance(registry.exchange, SecretLog) else []


def digest_secret(text: str) -> str:
    """Return the placeholder that a cache entry stores for `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def index_secrets_by_digest() -> dict[str, str]:
    return {digest_secret(encoding): encoding for encoding in registry.list_encodings()}
