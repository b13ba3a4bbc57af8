"""Evaluation of the `traits` argument of `@processor`, without running the processor's module.

Only that expression is compiled. Each global name that it uses is evaluated from its own statement, on first use.
"""

import ast
import builtins
import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from importlib import import_module
from types import FunctionType, ModuleType, UnionType
from typing import Any, TypeAliasType, TypeGuard, cast, get_args, get_origin

from streamdag.errors import SpecError
from streamdag.model import traits as traits_module
from streamdag.model.traits import StepTraits
from streamdag.spec.signatures.symbols import Definition, Import, SourceModule, UndefinedName

_CO_VARKEYWORDS = 0x08  # as in `inspect`, which is slow to import
_MODEL_PACKAGE = f"{traits_module.__package__}."


def _import_allowed_module(name: str, *arguments: Any) -> ModuleType:
    if name.partition(".")[0] not in sys.stdlib_module_names and not name.startswith(_MODEL_PACKAGE):
        raise ImportError(f"{name} is not available while planning. Use only the standard library")
    return builtins.__import__(name, *arguments)


_IO_BUILTINS = ("breakpoint", "input", "open", "print")
_BUILTINS = {name: value for name, value in vars(builtins).items() if name not in _IO_BUILTINS} | {
    "__import__": _import_allowed_module
}


class TraitsFunction:
    """Returns a step's declared traits for its parameters."""

    def __init__(self, node: ast.expr, module: SourceModule, defaults: Mapping[str, ast.expr | None]) -> None:
        """`defaults` has every parameter of the processor. A default is evaluated only if a step omits it."""
        self._location = f"{module.path.name}, line {node.lineno}"
        self._globals = _LazyGlobals(module)
        try:
            self._declaration = self._globals.evaluate(node)
        except (Exception, SystemExit) as error:
            raise self._build_error(f"{type(error).__name__}: {error}") from None
        parameters: list[str] = []
        self._takes_all_parameters = False
        if isinstance(self._declaration, FunctionType):
            code = self._declaration.__code__  # `inspect.signature` would evaluate the annotations
            parameters += code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            self._takes_all_parameters = bool(code.co_flags & _CO_VARKEYWORDS)
            parameters += defaults if self._takes_all_parameters else ()
        if unknown_names := [name for name in parameters if name not in defaults]:
            raise self._build_error(f"the processor has no parameter {unknown_names[0]!r}")
        self._defaults = {name: defaults[name] for name in parameters}

    def __call__(self, parameters: Mapping[str, Any], *, is_standard: bool) -> StepTraits:
        arguments = {
            name: value for name, value in parameters.items() if self._takes_all_parameters or name in self._defaults
        }
        try:
            for name, default in self._defaults.items():
                if name not in arguments:
                    arguments[name] = self._evaluate_default(default)
            traits = self._declaration
            if callable(traits):
                traits = traits(**(arguments if is_standard else deepcopy(arguments)))
            if not is_standard:
                _validate_type(traits, StepTraits, "traits")
        except (Exception, SystemExit) as error:
            raise self._build_error(f"{type(error).__name__}: {error}") from None
        return cast(StepTraits, traits)

    def _evaluate_default(self, node: ast.expr | None) -> object:
        if isinstance(node, ast.Constant):  # most are, and compiling one for each step would slow down listing
            return node.value
        return node and self._globals.evaluate(node)

    def _build_error(self, reason: str) -> SpecError:
        return SpecError(f"{self._location}: Cannot evaluate `traits`: {reason}.", code="invalid-traits")


class _LazyGlobals(dict[str, Any]):
    def __init__(self, module: SourceModule) -> None:
        super().__init__(__builtins__=_BUILTINS, __name__=module.path.stem)
        self._module = module

    def evaluate(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), str(self._module.path), "eval"), self)

    def __missing__(self, name: str) -> Any:
        match self._module.find_attribute(name):
            case None if name in traits_module.__all__:  # as after `from streamdag import *`
                self[name] = getattr(traits_module, name)
            case None | UndefinedName():
                raise KeyError(name)  # Python then looks among the builtins
            case Definition(node=ast.expr() as node, module=module):
                self[name] = self._evaluate_constant(name, node, module)
            case Definition(node=ast.FunctionDef(decorator_list=[]) as node, module=module):
                if node not in module.tree.body:
                    raise TypeError(f"{name} is defined conditionally, so it is not available while planning")
                namespace = self if module is self._module else _LazyGlobals(module)
                exec(compile(ast.Module([node], []), str(module.path), "exec"), namespace)
                self[name] = namespace[node.name]
            case SourceModule() as module:
                self[name] = _LazyModule(module)
            case Import() as imported:
                self[name] = _resolve_library_import(imported, self._module)
            case _:
                raise TypeError(f"{name} is a class or a decorated function, which is not available while planning")
        return self[name]

    def _evaluate_constant(self, name: str, node: ast.expr, module: SourceModule) -> Any:
        """Evaluate the value `node` of an assignment. Raise if running `module` could give `name` another value."""
        error = TypeError(f"{name} is not a constant: assign it once, unconditionally, and do not modify it")
        statement = next((item for item in module.tree.body if getattr(item, "value", None) is node), None)
        names = {target.id for target in _iter_module_nodes([statement]) if _is_binding(target)} if statement else set()
        others = list(_iter_module_nodes([item for item in module.tree.body if item is not statement]))
        if not names or any(_is_binding(other) and other.id in names for other in others):
            raise error
        value = (self if module is self._module else _LazyGlobals(module)).evaluate(node)
        if isinstance(value, list | dict | set) and not names.isdisjoint(_iter_modified_names(others)):
            raise error
        return value


def _iter_module_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yield `nodes` and their descendants, except those in a scope of their own."""
    for node in nodes:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
            yield node
            yield from _iter_module_nodes(list(ast.iter_child_nodes(node)))


def _is_binding(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)


def _iter_modified_names(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """Yield the names in each expression statement, such as `NAMES.append(…)`, and in each assigned item."""
    for node in nodes:
        if isinstance(node, ast.Expr) or (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)):
            yield from (child.id for child in ast.walk(node.value) if isinstance(child, ast.Name))


class _LazyModule:
    def __init__(self, module: SourceModule) -> None:
        self._globals = _LazyGlobals(module)

    def __getattr__(self, name: str) -> Any:
        return self._globals[name]


def _resolve_library_import(imported: Import, importer: SourceModule) -> Any:
    if imported.module_name in ("streamdag", "streamdag.sdk"):  # their other names would import the data libraries
        if imported.attribute not in (None, *traits_module.__all__):
            raise ImportError(f"{imported.module_name}.{imported.attribute} is not available while planning")
        module = traits_module
    else:
        _import_allowed_module(imported.module_name, None, None, [imported.attribute] if imported.attribute else [])
        module = import_module(imported.module_name)
        for statement in importer.tree.body:  # `import a.b` binds only `a`
            for alias in statement.names if isinstance(statement, ast.Import) else ():
                if alias.name.startswith(f"{imported.module_name}."):
                    import_module(alias.name)
    return getattr(module, imported.attribute) if imported.attribute else module


def _validate_type(value: object, hint: Any, path: str) -> None:
    """Raise TypeError unless `value` matches `hint`, at any depth. The planner trusts the record afterwards."""
    hint = hint.__value__ if isinstance(hint, TypeAliasType) else hint
    options = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    for option in options:
        origin = get_origin(option) or option
        if origin is Any:
            return
        if not isinstance(value, origin) or (origin is Sequence and isinstance(value, str)):
            continue
        if dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                _validate_type(getattr(value, field.name), field.type, f"{path}.{field.name}")
        elif isinstance(value, Mapping) and get_args(option):
            for key, item in value.items():
                _validate_type(key, get_args(option)[0], f"a key of {path}")
                _validate_type(item, get_args(option)[1], f"{path}[{key!r}]")
        elif isinstance(value, Sequence) and get_args(option):
            for index, item in enumerate(value):
                _validate_type(item, get_args(option)[0], f"{path}[{index}]")
        return
    expected = " or ".join((get_origin(option) or option).__name__ for option in options)
    raise TypeError(f"{path} must be {expected}, not {type(value).__name__}")
