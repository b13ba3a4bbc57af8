"""The decorators that declare a processor."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

from streamdag.errors import SpecError, format_list
from streamdag.model.traits import StepTraits

_MARKER_ATTRIBUTE = "__streamdag_processor__"


@overload
def processor[Function: Callable[..., None]](function: Function, /) -> Function: ...
@overload
def processor[Function: Callable[..., None]](
    *, traits: StepTraits | Callable[..., StepTraits] | None = None
) -> Callable[[Function], Function]: ...
def processor(function: Any = None, /, *, traits: object = None) -> Any:
    """Mark the processor of a file: `def name(package: Package, *, parameter: type = default)`.

    The signature is the step's parameter schema. The function stays callable, so one processor can use another.
    `traits` is a `StepTraits`, or a function from any of the parameters to one. The planner reads it from the source.
    """
    if function is None:
        return processor
    setattr(function, _MARKER_ATTRIBUTE, True)
    return function


def spills[Function: Callable[..., None]](function: Function) -> Function:
    """Mark a processor that holds all its rows. It is blocking, and gets a share of the memory budget."""
    return function


def find_processor(namespace: dict[str, Any]) -> Callable[..., object] | None:
    """Return the @processor function that the module of `namespace` defines. An imported one does not count."""
    functions = {value for value in namespace.values() if isinstance(value, FunctionType)}
    processors = [
        function
        for function in functions
        if hasattr(function, _MARKER_ATTRIBUTE) and function.__module__ == namespace["__name__"]
    ]
    if len(processors) > 1:
        names = format_list(sorted(function.__name__ for function in processors))
        raise SpecError(f"A file may have one @processor, not {names}.", code="invalid-processor")
    return processors[0] if processors else None
