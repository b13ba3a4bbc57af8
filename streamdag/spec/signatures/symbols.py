"""Static name resolution in a processor's source and in the local modules that it imports. No code is run."""

import ast
import builtins
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streamdag.model import parameter_types
from streamdag.model.descriptor import Descriptor, FieldProperties
from streamdag.model.row_limits import Limit, Share
from streamdag.registry import find_package_directory
from streamdag.sdk.decorators import processor, spills
from streamdag.spec.resolution import STANDARD_PACKAGE

_LIBRARY_PACKAGES = frozenset({"streamdag", "typing_extensions", *sys.stdlib_module_names})
# These have a meaning beyond their definitions. Any other name of streamdag is resolved to its source.
_SDK_NAMES = frozenset(
    symbol.__name__
    for symbol in (*parameter_types.PARAMETER_TYPES, Descriptor, FieldProperties, Limit, Share, processor, spills)
)


class Definition(NamedTuple):
    """A class, a function, a `type` statement, or the value of an assignment, with the module whose names it uses."""

    node: ast.ClassDef | ast.FunctionDef | ast.TypeAlias | ast.expr
    module: SourceModule


class Import(NamedTuple):
    module_name: str
    level: int
    attribute: str | None  # None if the module itself is bound


class UndefinedName(str):
    """A name that has no binding in the module where it is looked up."""


# A string is the unqualified name of something that no local source defines, such as `Literal` or `OutPath`.
type Symbol = Definition | SourceModule | str


class SourceModule:
    def __init__(self, tree: ast.Module, path: Path, entry_module: SourceModule | None = None) -> None:
        self.tree = tree
        self.path = path
        self._entry_module: SourceModule = entry_module or self
        self._imported_modules: dict[Path, SourceModule | None] = {}  # used only in the entry module
        self._bindings: dict[str, Definition | Import] = {}
        self._star_imports: list[Import] = []
        self._names_in_progress: set[str] = set()
        for statement in _iter_module_statements(tree.body):
            self._bind_names(statement)

    def resolve_reference(self, node: ast.expr) -> Symbol:
        """Return what a name or a dotted name refers to. Any other expression gives the empty string."""
        match node:
            case ast.Name(id=name):
                symbol = self.find_binding(name)
                return name if symbol is None and hasattr(builtins, name) else self._to_symbol(symbol, name)
            case ast.Attribute(value=parent_node, attr=name):
                parent = self.resolve_reference(parent_node)
                if isinstance(parent, SourceModule):
                    return parent._to_symbol(parent.find_attribute(name), name)
                return parent if isinstance(parent, UndefinedName) else name
        return ""

    def is_streamdag_reference(self, node: ast.expr) -> bool:
        """Return whether a name or a dotted name is imported from streamdag, directly or through local modules."""
        match node:
            case ast.Name(id=name):
                module = self
            case ast.Attribute(value=parent_node, attr=name):
                if not isinstance(parent := self.resolve_reference(parent_node), SourceModule):
                    return self.is_streamdag_reference(parent_node)
                module = parent
            case _:
                return False
        binding = module.find_binding(name)
        imports = module._star_imports if binding is None else [binding] if isinstance(binding, Import) else []
        return any(imported.module_name.partition(".")[0] == "streamdag" for imported in imports)

    def find_binding(self, name: str) -> Definition | SourceModule | Import | UndefinedName | None:
        """Follow the global `name` through local imports, to its definition or to its import from a library."""
        if name in self._names_in_progress:  # a circular import
            return None
        self._names_in_progress.add(name)
        try:
            if binding := self._bindings.get(name):
                return self._follow_import(binding) if isinstance(binding, Import) else binding
            modules = filter(None, map(self._load_import, reversed(self._star_imports)))
            return next(filter(None, (module.find_binding(name) for module in modules)), None)
        finally:
            self._names_in_progress.remove(name)

    def find_attribute(self, name: str) -> Definition | SourceModule | Import | UndefinedName | None:
        """Like `find_binding`, but the name may also be a submodule."""
        binding = self.find_binding(name)
        if binding is None and self.path.name == "__init__.py":
            return self._load_module(self.path.parent / name)
        return binding

    def _follow_import(self, imported: Import) -> Definition | SourceModule | Import | UndefinedName:
        module = self._load_import(imported)
        if module is None or imported.attribute is None:
            return module or imported
        if binding := module.find_attribute(imported.attribute):
            return binding
        return imported if module._may_define(imported.attribute) else UndefinedName(imported.attribute)

    def _to_symbol(self, binding: Symbol | Import | None, name: str) -> Symbol:
        if binding is None:
            return name if self._may_define(name) else UndefinedName(name)
        if not isinstance(binding, Import):
            return binding
        name = binding.attribute or binding.module_name
        is_streamdag_name = binding.attribute and not binding.level and binding.module_name.split(".")[0] == "streamdag"
        if not is_streamdag_name or name in _SDK_NAMES:
            return name
        module = _parse_streamdag_module(binding.module_name)
        symbol = module._to_symbol(module.find_attribute(name), name) if module else UndefinedName(name)
        return name if isinstance(symbol, SourceModule) else symbol

    def _may_define(self, name: str) -> bool:
        """Return whether the module may bind `name` by a statement that `_bind_names` does not follow."""
        if not self.tree.body:  # an installed package of the same name wins over a namespace package
            return True
        if any(self._load_import(imported) is None for imported in self._star_imports):
            return True
        for node in ast.walk(self.tree):
            match node:
                case ast.Name(id=bound_name, ctx=ast.Store()):
                    pass
                case ast.alias():
                    bound_name = "" if name in self._bindings else node.asname or node.name
                case _:
                    bound_name = getattr(node, "name", "")
            if bound_name in (name, "__getattr__"):
                return True
        return False

    def _bind_names(self, statement: ast.stmt) -> None:
        match statement:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name) | ast.TypeAlias(name=ast.Name(id=name)):
                self._bindings[name] = Definition(statement, self)
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                self._bindings[name] = Definition(value, self)
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    if isinstance(target, ast.Name):
                        self._bindings[target.id] = Definition(value, self)
            case ast.Import(names=aliases):
                for alias in aliases:
                    module_name = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._bindings[alias.asname or module_name] = Import(module_name, 0, None)
            case ast.ImportFrom(module=source_name, level=level, names=aliases):
                for alias in aliases:
                    imported = Import(source_name or "", level, alias.name)
                    if alias.name == "*":
                        self._star_imports.append(imported)
                    else:
                        self._bindings[alias.asname or alias.name] = imported

    def _load_import(self, imported: Import) -> SourceModule | None:
        parts = imported.module_name.split(".")
        if imported.level:
            candidates = [directory.joinpath(*parts) for directory in self.path.parents[imported.level - 1 :][:1]]
        elif parts[:2] == STANDARD_PACKAGE.split(".") and (directory := find_package_directory(STANDARD_PACKAGE)):
            candidates = [directory.joinpath(*parts[2:])]
        elif parts[0] in _LIBRARY_PACKAGES:
            candidates = []
        else:
            candidates = [root.joinpath(*parts) for root in self._entry_module._list_import_roots(parts[0])]
        return next(filter(None, map(self._load_module, candidates)), None)

    def _list_import_roots(self, package_name: str) -> list[Path]:
        """Return the directories that a step searches before the installed libraries, and the root of its plugin."""
        python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        plugin_roots = (parent.parent for parent in self.path.parents if parent.name == package_name)
        return [self.path.parent, *map(Path, python_path), *plugin_roots]

    def _load_module(self, stem: Path) -> SourceModule | None:
        cache = self._entry_module._imported_modules
        if stem not in cache:
            cache[stem] = self._parse_module(stem)
        return cache[stem]

    def _parse_module(self, stem: Path) -> SourceModule | None:
        package_file = stem / "__init__.py"
        for path in (package_file, Path(f"{stem}.py")):
            if os.path.isfile(path):
                return SourceModule(ast.parse(path.read_bytes(), str(path)), path, self._entry_module)
        if os.path.isdir(stem):  # a namespace package
            return SourceModule(ast.Module([], []), package_file, self._entry_module)
        return None


@cache
def _parse_streamdag_module(module_name: str) -> SourceModule | None:
    root = Path(__file__).parents[3]
    return SourceModule(ast.Module([], []), root)._parse_module(root.joinpath(*module_name.split(".")))


def _iter_module_statements(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the module-level statements. The body of an `if` or a `try` comes last, so that its bindings win."""
    for statement in statements:
        match statement:
            case ast.If(body=body, orelse=orelse):
                yield from _iter_module_statements([*orelse, *body])
            case ast.Try(body=body, orelse=orelse, handlers=handlers):
                fallbacks = [fallback for handler in handlers for fallback in handler.body]
                yield from _iter_module_statements([*fallbacks, *body, *orelse])
            case _:
                yield statement
