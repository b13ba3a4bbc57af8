"""Conversion of the frozendicts that user code supplies to the dicts that streamdag modifies in place."""

from typing import Any

_CONTAINER_TYPES = (dict, list, frozendict, tuple)


def thaw_mappings(value: Any) -> Any:
    """Return `value` with a dict for each frozendict in it, and a list for each tuple.

    Dicts and lists are modified in place, so that references to them stay valid.
    """
    return _thaw_container(value, {}) if isinstance(value, _CONTAINER_TYPES) else value


def _thaw_container(container: Any, visited: dict[int, Any]) -> Any:
    """Return `container` made mutable at every depth: update mutable containers in place, and copy immutable ones.

    `visited` holds the mutable containers by id, as YAML anchors can share them or make them circular.
    """
    if id(container) in visited:
        return container
    if isinstance(container, frozendict | tuple):
        # A copy must not share mutable children with a constant that other resources use too.
        return _copy_container(container)
    visited[id(container)] = container
    for key, item in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(item, _CONTAINER_TYPES):
            container[key] = _thaw_container(item, visited)
    return container


def _copy_container(value: Any) -> Any:
    if isinstance(value, dict | frozendict):
        return {key: _copy_container(item) for key, item in value.items()}
    return [_copy_container(item) for item in value] if isinstance(value, list | tuple) else value
