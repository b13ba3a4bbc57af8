"""Calling a function on each row or batch of a resource."""

import ast
import functools
import inspect
import linecache
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from streamdag.columnar.rows import Row, describe_row
from streamdag.errors import SpecError
from streamdag.sdk.tracebacks import record_row_location

# Methods of a row that modify it and return None.
_IN_PLACE_METHODS = ("update", "__setitem__", "__delitem__")
_MAX_DELEGATION_DEPTH = 5


def apply_function(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Yield each result that is not None. Unlike with `map`, a StopIteration from `function` is an error."""
    is_validated = False
    for item in items:
        try:
            result = function(item)
        except Exception as error:
            record_item_location(error, item)
            raise
        if result is not None:
            yield result
        elif not is_validated:
            validate_return_statement(function)
            is_validated = True


def record_item_location(error: Exception, item: object) -> None:
    """Attach the location of `item` to the `error` that a function raised for it, if `item` is a row."""
    if isinstance(item, Row):
        record_row_location(error, describe_row(item))


def validate_return_statement(function: Callable[..., Any]) -> None:
    """Raise if `function`, which has returned None, lacks the return of a value and so would drop every row."""
    if code := _find_valueless_code(function):
        raise SpecError(
            f"{os.path.basename(code.co_filename)}, line {code.co_firstlineno}: {code.co_name} returns no value, "
            "so every row would be dropped. Return the row or the batch; to drop it, write `return None`.",
            code="missing-return",
        )


def _find_valueless_code(function: Any, depth: int = 0) -> CodeType | None:
    """Return the code of `function`, or of the function that it delegates to, if no path in it returns a value.

    A function that ends with `return None` drops its rows on purpose.
    """
    function = _unwrap_function(function)
    code: CodeType | None = getattr(function, "__code__", None)
    if not code or depth > _MAX_DELEGATION_DEPTH or len(definitions := _find_definitions(code)) != 1:
        return None
    [definition] = definitions
    if isinstance(definition, ast.Lambda):
        results = [definition.body]
        has_final_return = True
    else:
        results = [result for statement in definition.body for result in _list_results(statement)]
        has_final_return = _ends_with_return(definition.body)
    calls = [result for result in results if not (isinstance(result, ast.Constant) and result.value is None)]
    if not calls:
        return None if has_final_return else code
    callee_codes = [_find_valueless_callee(call, function, depth) for call in calls]
    return callee_codes[0] if all(callee_codes) else None


def _find_valueless_callee(expression: ast.expr, caller: Any, depth: int) -> CodeType | None:
    code: CodeType = caller.__code__
    match expression:
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method_name)):
            is_parameter = name != "self" and name in code.co_varnames[: code.co_argcount]
            return code if is_parameter and method_name in _IN_PLACE_METHODS else None
        case ast.Call(func=ast.Name(id=name)) if name not in (*code.co_varnames, *code.co_cellvars):
            with suppress(ValueError):  # a variable of its closure is not assigned yet
                variables = inspect.getclosurevars(caller)
                callee = {**variables.builtins, **variables.globals, **variables.nonlocals}.get(name)
                return code if callee is print else _find_valueless_code(callee, depth + 1)
    return None


def _unwrap_function(function: Any) -> Any:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _unwrap_function(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def _find_definitions(code: CodeType) -> list[ast.FunctionDef | ast.Lambda]:
    """Search the source, as the bytecode of `return None` equals that of an implicit return."""
    try:
        module = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # the file has changed since it was imported
        return []
    definitions: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if (node.name, first_line) == (code.co_name, code.co_firstlineno):
                definitions.append(node)
        elif isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno):
            definitions.append(node)
    return definitions


def _list_results(node: ast.AST) -> list[ast.expr]:
    """Return the expression of each return statement in `node`, apart from those of nested functions."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    if isinstance(node, ast.Return):
        return [node.value] if node.value else []
    return [result for child in ast.iter_child_nodes(node) for result in _list_results(child)]


def _ends_with_return(statements: list[ast.stmt]) -> bool:
    match statements:
        case [*_, ast.If(body=body, orelse=alternative)]:
            return _ends_with_return(body) and _ends_with_return(alternative)
        case [*_, ast.With(body=body) | ast.Try(body=body)]:
            return _ends_with_return(body)
    return bool(statements) and isinstance(statements[-1], ast.Return)
