"""Removing secrets from the URLs and paths that a run read, so that state can store them and check them later."""

from collections.abc import Callable, Collection
from dataclasses import replace
from urllib.parse import quote

from streamdag.redaction import redact, registry
from streamdag.spec.pipeline import Pipeline, to_address_reference
from streamdag.storage.addresses import SECRET_PLACEHOLDER, VARIABLE_PREFIX
from streamdag.storage.credentials import has_credential_parameter, is_opaque_token
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.urls import parse_url


def redact_urls(pipeline: Pipeline, tracker: InputTracker, variable_names: Collection[str]) -> InputTracker:
    """Return `tracker` without secrets in its URLs. `variable_names` are the variables that the run's steps read.

    A URL whose secret neither the spec nor a variable provides becomes an unchecked input.
    """
    urls = []
    unchecked = set(tracker.unchecked)
    for url in tracker.urls:
        address = _find_reference(pipeline, url.address, variable_names)
        part = _remove_credentials(url.part)
        if address is None or part is None:
            unchecked.add(f"read {url.name} with a token that is in neither the spec nor a variable")
        else:
            urls.append(replace(url, address=address, part=part))
    return replace(tracker, urls=urls, unchecked=unchecked)


def redact_paths(tracker: InputTracker, to_stored_path: Callable[[str], str]) -> InputTracker:
    """Return `tracker` without the paths that contain a variable's token. An input at such a path cannot be checked."""
    secrets = [secret for secret in registry.list_secrets() if secret.variable and is_opaque_token(secret.value)]
    for secret in secrets:
        paths = (*tracker.files, *tracker.statuses, *tracker.written, *tracker.rewritten)
        secret_paths = {path for path in paths if secret.value in to_stored_path(path)}
        secret_paths |= {path for path, status in tracker.statuses.items() if secret.value in str(status.get("link"))}
        listings = {
            (directory, pattern): names
            for (directory, pattern), names in tracker.listings.items()
            if not any(secret.value in text for text in (to_stored_path(directory), pattern, *names))
        }
        secret_inputs = secret_paths - (tracker.written - tracker.rewritten)
        unchecked = set(tracker.unchecked)
        if secret_inputs or listings != tracker.listings:
            unchecked.add(f"read a path that contains the value of {secret.variable}")
        tracker = replace(
            tracker,
            files={path: signature for path, signature in tracker.files.items() if path not in secret_paths},
            statuses={path: status for path, status in tracker.statuses.items() if path not in secret_paths},
            listings=listings,
            written=tracker.written - secret_paths,
            rewritten=tracker.rewritten - secret_paths,
            unchecked=unchecked,
        )
    return tracker


def _find_reference(pipeline: Pipeline, address: str, variable_names: Collection[str]) -> str | None:
    if address.startswith(VARIABLE_PREFIX) or address in pipeline.addresses:
        return to_address_reference(address)
    variables = pipeline.step_environment
    if name := next((name for name in sorted(variable_names) if variables.get(name) == address), None):
        return VARIABLE_PREFIX + name
    for secret in registry.list_secrets():
        if secret.variable and variables.get(secret.variable) == secret.value:
            for encoding in (quote(secret.value, safe=""), secret.value):
                address = address.replace(encoding, f"{{secret.{secret.variable}}}")
    return _remove_credentials(address)


def _remove_credentials(address: str) -> str | None:
    """Return `address` without a literal user and password, or None if it has a secret elsewhere."""
    if url := parse_url(address):
        address = str(url if SECRET_PLACEHOLDER.search(url.userinfo) else url._replace(userinfo=""))
    has_secret = has_credential_parameter(address) or redact(address, is_metadata=True) != address
    return None if has_secret else address
