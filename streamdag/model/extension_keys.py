"""Keys that other tools add to specs and descriptors."""


def is_extension_key(key: object) -> bool:
    """Return whether `key` has a namespace, as `es:title` has. Such a key is never taken for a misspelling."""
    return isinstance(key, str) and ":" in key
