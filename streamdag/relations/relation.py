"""A deferred table: a tree of calls of polars' LazyFrame methods, whose leaves are tables and named references."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import polars as pl
from polars.lazyframe.group_by import LazyGroupBy

from streamdag.columnar.frames import to_lazy_frame
from streamdag.errors import StreamdagError, format_suggestion

RefResolver = Callable[[str], Any]
# With polars' defaults, the row order of these methods, and so the published bytes, would be nondeterministic.
_DEFAULT_MAINTAIN_ORDER: dict[str, object] = {"group_by": True, "unique": True, "sort": True, "join": "left_right"}


class RelationDAGRequired(StreamdagError):
    """A relation that contains a named reference was compiled without a resolver."""

    code = "unresolved-reference"


@dataclass(frozen=True, eq=False)
class Ref:
    name: str


@dataclass(frozen=True, eq=False)
class Source:
    frame: Callable[[], pl.LazyFrame]


@dataclass(frozen=True, eq=False)
class Call:
    """`function` is a polars function, or the name of a method of the first argument."""

    function: str | Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Relation:
    """Has every method of a LazyFrame. A method that returns a LazyFrame is recorded, and returns a relation."""

    def __init__(self, node: Ref | Source | Call, result_type: type = pl.LazyFrame) -> None:
        self.node = node
        self._result_type = result_type

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self._result_type, name):
            raise AttributeError(f"A relation has no attribute {name!r}. {format_suggestion(name, self.__dir__())}")
        if not (return_type := _get_lazy_return_type(self._result_type, name)):
            return getattr(self.compile(), name)

        @wraps(getattr(self._result_type, name))
        def record_call(*arguments: Any, **options: Any) -> Relation:
            if name in _DEFAULT_MAINTAIN_ORDER and self._result_type is pl.LazyFrame:
                options.setdefault("maintain_order", _DEFAULT_MAINTAIN_ORDER[name])
            return Relation(Call(name, (self, *_capture_argument(arguments)), _capture_argument(options)), return_type)

        return record_call

    def __dir__(self) -> list[str]:
        return [name for name in {*dir(self._result_type), *vars(Relation)} if not name.startswith("_")]

    def __repr__(self) -> str:
        return f"<Relation of {', '.join(sorted(self.get_ref_names())) or 'its own data'}>"

    def pipe(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    def concat(self, *others: Any, **options: Any) -> Relation:
        """Return `polars.concat` of this relation and `others`."""
        return Relation(Call(pl.concat, ([self, *map(relation, others)],), options))

    def get_ref_names(self) -> set[str]:
        return {subrelation.node.name for subrelation in self.list_subrelations() if isinstance(subrelation.node, Ref)}

    def list_subrelations(self) -> list[Relation]:
        """Return each distinct relation in this tree, after its operands. This relation is the last."""
        visited: dict[int, Relation] = {}
        stack = [(self, False)]  # not recursive, as a chain of calls may be long
        while stack:
            subrelation, is_expanded = stack.pop()
            if is_expanded:
                visited[id(subrelation)] = subrelation
            elif id(subrelation) not in visited:
                stack.append((subrelation, True))
                stack += [(operand, False) for operand in _list_operands(subrelation.node)]
        return list(visited.values())

    def compile(self, ref_resolver: RefResolver | None = None) -> Any:
        """Return the LazyFrame. `ref_resolver` returns the table for the name of each reference."""
        frames: dict[int, Any] = {}
        for subrelation in self.list_subrelations():
            match subrelation.node:
                case Ref(name):
                    if ref_resolver is None:
                        advice = "Add it to its DAG, and call the DAG's `collect`."
                        raise RelationDAGRequired(f"This relation refers to {name!r}. {advice}")
                    frames[id(subrelation)] = to_lazy_frame(ref_resolver(name))
                case Source(read_frame):
                    frames[id(subrelation)] = read_frame()
                case Call(function, arguments, options):
                    arguments, options = substitute_relations((arguments, options), lambda operand: frames[id(operand)])
                    callee = getattr(type(arguments[0]), function) if isinstance(function, str) else function
                    frames[id(subrelation)] = callee(*arguments, **options)
        return frames[id(self)]


def relation(data: Any) -> Relation:
    """Return a relation of `data`: a polars, pandas or Arrow table, or a dict of columns."""
    return data if isinstance(data, Relation) else Relation(Source(InMemoryTable(to_lazy_frame(data))))


@dataclass(frozen=True, eq=False)
class InMemoryTable:
    table: pl.LazyFrame

    def __call__(self) -> pl.LazyFrame:
        return self.table


def substitute_relations(value: Any, replace: Callable[[Relation], Any]) -> Any:
    """Return a copy of `value` in which each relation, at any depth, is replaced by the result of `replace`."""
    if isinstance(value, Relation):
        return replace(value)
    if type(value) is dict:
        return {key: substitute_relations(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(substitute_relations(item, replace) for item in value)
    return value


def _list_operands(node: Ref | Source | Call) -> list[Relation]:
    operands: list[Relation] = []
    if isinstance(node, Call):
        substitute_relations((node.arguments, node.options), operands.append)
    return operands


def _capture_argument(value: Any) -> Any:
    """Return a reusable copy of `value`, in which each iterator is a list and each table is a relation."""
    if type(value) is dict:
        return {key: _capture_argument(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(_capture_argument, value))
    if type(value) is list or isinstance(value, Iterator):
        return list(map(_capture_argument, value))
    is_table = isinstance(value, pl.DataFrame | pl.LazyFrame) or type(value).__name__ in ("DataFrame", "Table")
    return relation(value) if is_table else value


@cache
def _get_lazy_return_type(owner: type, method_name: str) -> type | None:
    """Return the annotated return type of the method, or None if that type is not lazy."""
    method = getattr(owner, method_name)
    annotation = str(inspect.signature(method).return_annotation) if inspect.isfunction(method) else ""
    return {"LazyFrame": pl.LazyFrame, "Self": owner, "LazyGroupBy": LazyGroupBy}.get(annotation)
