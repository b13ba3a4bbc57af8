"""The summary of a pipeline's direct inputs, and its rendering as a tree."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypedDict

from streamdag.storage.addresses import VARIABLE_PREFIX, get_file_name, is_database_url, is_http_url

_UNKNOWN_PROVENANCE = "(no declared inputs — provenance unknown)"


class Input(TypedDict):
    name: str
    kind: str | None  # an upstream pipeline's contract level, or a source's type


class Lineage(TypedDict):
    model: str
    kind: str
    upstream: list[Input]
    sources: list[Input]
    inputs_known: bool


class TreeNode(NamedTuple):
    text: str
    children: Sequence[TreeNode] = ()


def infer_source_type(dataset_name: str) -> str:
    """Return "database", "api" or "file", from `dataset_name` alone."""
    if is_database_url(dataset_name) or (dataset_name.startswith(VARIABLE_PREFIX) and "#" in dataset_name):
        return "database"
    with suppress(ValueError):
        return "api" if is_http_url(dataset_name) and not get_file_name(dataset_name).suffix else "file"
    return "api"


def qualify_pipeline_id(project: str | None, pipeline_id: str) -> str:
    return f"{project}:./{pipeline_id.removeprefix('./')}" if project else pipeline_id


def build_lineage(model: str, kind: str, upstream: list[Input], sources: list[Input]) -> Lineage:
    return Lineage(model=model, kind=kind, upstream=upstream, sources=sources, inputs_known=bool(upstream or sources))


def render_lineage_tree(lineage: Lineage) -> str:
    def build_node(entry: Input) -> TreeNode:
        return TreeNode(f"{entry['name']} ({entry['kind']})" if entry["kind"] else entry["name"])

    groups = [
        TreeNode(title, list(map(build_node, inputs)))
        for title, inputs in (("upstream", lineage["upstream"]), ("sources", lineage["sources"]))
        if inputs
    ]
    return render_tree(TreeNode(f"{lineage['model']} ({lineage['kind']})", groups or [TreeNode(_UNKNOWN_PROVENANCE)]))


def render_tree(root: TreeNode) -> str:
    lines = []
    stack = [(root, "", "")]
    while stack:
        node, prefix, indent = stack.pop()
        lines.append(prefix + escape_unprintable(node.text))
        for index, child in enumerate(reversed(node.children)):
            connector, child_indent = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((child, indent + connector, indent + child_indent))
    return "\n".join(lines)


def escape_unprintable(text: str) -> str:
    """Escape line breaks and terminal control characters."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
