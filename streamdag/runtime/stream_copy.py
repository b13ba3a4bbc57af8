"""The copy of a step's output stream. In a cache entry, its descriptor and stats have placeholders for secrets.

Later steps must get the same descriptor from a replay as from the step, such as a URL that they still have to fetch.
So the placeholder is a digest, which the replay resolves against the secrets that the spec and the environment give.
"""

import os
import re
from dataclasses import replace
from typing import Any

from streamdag.model.descriptor import ADDRESS, STREAMED_FROM, STREAMING, Descriptor
from streamdag.model.step_task import OutputOptions
from streamdag.redaction import find_secret_texts, iterate_strings, map_strings, register_derived_texts, registry
from streamdag.runtime.frames import StreamHeader, StreamTrailer
from streamdag.runtime.secret_exchange import digest_secret, index_secrets_by_digest
from streamdag.runtime.wire import FrameWriter
from streamdag.storage.credentials import register_headers, register_url
from streamdag.storage.urls import parse_url, strip_url

_PLACEHOLDER = "\0secret:([0-9a-f]{32})\0"
_DERIVED_PREFIX = "\0derived\0"  # on a string that the replay must register as the cached step did


class CacheWriter(FrameWriter):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, compress=True)
        self.secret_digests: set[str] = set()

    def send(self, frame: object) -> None:
        if isinstance(frame, StreamHeader):
            resources = list(map(_prepare_resource, frame.package["resources"]))
            frame = replace(frame, package=self._insert_placeholders({**frame.package, "resources": resources}))
        elif isinstance(frame, StreamTrailer):
            # A replay does not publish or check anything again, so the staged outputs and the key sets are omitted.
            stats, package_url, traces = self._insert_placeholders((frame.stats, frame.package_url, frame.traces))
            frame = StreamTrailer(stats, frame.counters, package_url, quarantines=frame.quarantines, traces=traces)
        super().send(frame)

    def _insert_placeholders(self, value: Any) -> Any:
        if not (secret_texts := find_secret_texts("\n".join(iterate_strings(value)))):
            return value
        pattern = re.compile("|".join(map(re.escape, sorted(secret_texts, key=len, reverse=True))))

        def insert_placeholder(match: re.Match[str]) -> str:
            self.secret_digests.add(digest := digest_secret(match[0]))
            return f"\0secret:{digest}\0"

        derived_texts = {secret.value for secret in registry.list_secrets() if secret.is_derived}

        def encode_text(text: str) -> str:
            prefix = _DERIVED_PREFIX if text in derived_texts else ""
            return prefix + pattern.sub(insert_placeholder, text)

        return map_strings(value, encode_text)


def open_stream_copy(options: OutputOptions) -> FrameWriter | None:
    """Return the writer of `options.copy_path`, if the step has one."""
    if not options.copy_path:
        return None
    descriptor = os.open(options.copy_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    return CacheWriter(descriptor) if options.is_cached else FrameWriter(descriptor, compress=True)


def resolve_placeholders[Value](value: Value) -> Value:
    """Return `value`, read from a cache entry, with the secret in place of each placeholder."""
    secret_texts = index_secrets_by_digest()

    def decode_text(stored_text: str) -> str:
        text = re.sub(_PLACEHOLDER, lambda match: secret_texts[match[1]], stored_text.removeprefix(_DERIVED_PREFIX))
        if stored_text.startswith(_DERIVED_PREFIX):
            register_derived_texts([text], text)
        return text

    resolved_value: Value = map_strings(value, decode_text)
    return resolved_value


def _prepare_resource(resource: Descriptor) -> Descriptor:
    """Drop the credentials of a resource whose rows are in the stream. Register those that a later step will use."""
    resource = dict(resource)
    if resource.get(STREAMING):
        resource.pop("http_headers", None)
        written_address, location = resource.pop(ADDRESS, None) or (None, None)
        if isinstance(source := resource.get(STREAMED_FROM), str):
            resource[STREAMED_FROM] = strip_url(str(written_address) if location == source else source)
    if isinstance(headers := resource.get("http_headers"), dict):
        register_headers(headers)
    for text in iterate_strings([resource.get(key) for key in (STREAMED_FROM, "path", "url")]):
        if url := parse_url(text):
            register_url(url, is_address=False)
    return resource
