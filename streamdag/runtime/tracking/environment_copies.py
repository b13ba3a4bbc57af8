"""Finding the variables that user code can read from a copy of `os.environ`. A `dict` cannot be hooked."""

import ast
import inspect
import linecache
from functools import cache
from itertools import islice
from types import FrameType


class _Module:
    def __init__(self, source: str) -> None:
        self.nodes = list(ast.walk(ast.parse(source)))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}


def list_string_literals(frame: FrameType) -> set[str]:
    return {text for node in _parse_module(frame.f_code.co_filename).nodes if (text := _get_literal(node))}


def find_copied_variables(frame: FrameType) -> set[str] | None:
    """Return the keys that are looked up in the copy that `frame` is making, or None if it may have another use."""
    module = _parse_module(frame.f_code.co_filename)
    position = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    copy = next((node for node in module.nodes if _is_copy(node) and _get_position(node) == position), None)
    if copy is None:
        return None
    uses: list[ast.AST] = [copy]
    # Another module can import a global variable, unless it is the script's.
    is_private = frame.f_code.co_flags & inspect.CO_OPTIMIZED or frame.f_globals.get("__name__") in (
        "__main__",
        "__check__",
    )
    match module.parents[copy]:
        case ast.Assign(targets=[ast.Name() as target]) if is_private:
            uses = [node for node in module.nodes if isinstance(node, ast.Name) and node.id == target.id]
            uses.remove(target)
    keys = [_find_key(module, use) for use in uses]
    return {key for key in keys if key} if all(keys) else None


def _is_copy(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name("dict"), args=[ast.Name() | ast.Attribute()]) | ast.Dict(keys=[None, *_]):
            return True
        case ast.Call(func=ast.Attribute(attr="copy"), args=[]):
            return True
    return False


def _find_key(module: _Module, mapping: ast.AST) -> str | None:
    """Return the literal key of the lookup whose operand is `mapping`."""
    match parent := module.parents[mapping]:
        case ast.Subscript(slice=key) | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()]):
            return _get_literal(key)
        case ast.Attribute(attr="get") if isinstance(call := module.parents[parent], ast.Call) and call.func is parent:
            return _get_literal(call.args[0]) if call.args else None
    return None


def _get_literal(node: ast.AST) -> str | None:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(bytes(data)):
            return data.decode(errors="surrogateescape")
    return None


def _get_position(node: ast.AST) -> tuple[int | None, ...]:
    return tuple(getattr(node, name) for name in ("lineno", "end_lineno", "col_offset", "end_col_offset"))


@cache
def _parse_module(filename: str) -> _Module:
    try:
        return _Module("".join(linecache.getlines(filename)))
    except SyntaxError:  # the file was edited after it was compiled
        return _Module("")
