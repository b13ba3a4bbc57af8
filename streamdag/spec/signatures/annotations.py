"""Conversion of type annotations to validators. Aliases, imports and string annotations are expanded statically."""

import ast
import datetime
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field, replace
from decimal import Decimal
from typing import get_args

from streamdag.errors import SpecError
from streamdag.model.config.time_validators import DurationValidator
from streamdag.model.config.validators import (
    ANY_VALUE,
    BOOLEAN,
    INTEGER,
    NULL,
    STRING,
    EnumValidator,
    LazyValidator,
    LimitValidator,
    ListValidator,
    MappingValidator,
    RecordValidator,
    ScalarValidator,
    UnionValidator,
    Validator,
)
from streamdag.model.descriptor import FIELD_TYPE_NAMES, Descriptor, FieldProperties
from streamdag.model.parameter_types import Address, Duration, OnError, OutFile, OutPath, Selector
from streamdag.model.record import frozen_record
from streamdag.model.row_limits import Limit, Share
from streamdag.spec.signatures.symbols import Definition, SourceModule, UndefinedName

_ALIAS_CONSTRUCTORS = ("NewType", "TypeAliasType")
_UNTYPED_CONSTRAINTS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "jsonSchema")
_CONSTRAINTS = {"required": BOOLEAN, "unique": BOOLEAN, "pattern": STRING, "enum": ListValidator(ANY_VALUE)}
_FIELD_VALIDATOR = RecordValidator(
    {
        "type": EnumValidator(FIELD_TYPE_NAMES),
        "constraints": RecordValidator(
            _CONSTRAINTS | {"minLength": INTEGER, "maxLength": INTEGER} | dict.fromkeys(_UNTYPED_CONSTRAINTS, ANY_VALUE)
        ),
        "bareNumber": BOOLEAN,
        **dict.fromkeys(("name", "format", "decimalChar", "groupChar", "delimiter", "itemType", "rdfType"), STRING),
        **dict.fromkeys(("trueValues", "falseValues"), ListValidator(STRING)),
        **dict.fromkeys(("missingValues", "categories"), ListValidator(ANY_VALUE)),
        **dict.fromkeys(("title", "description", "example", "arrayItem"), ANY_VALUE),
    }
)
_ADDRESS_TYPE_NAMES = (Address.__name__, OutPath.__name__, OutFile.__name__)
_VALIDATORS_BY_TYPE_NAME: dict[str, Validator] = {
    **dict.fromkeys(("str", *_ADDRESS_TYPE_NAMES), STRING),
    "int": INTEGER,
    "bool": BOOLEAN,
    "float": ScalarValidator(float, "a number"),
    "Decimal": ScalarValidator(Decimal, "a number"),
    "date": ScalarValidator(datetime.date, "a date"),
    **dict.fromkeys(("list", "List"), ListValidator(ANY_VALUE)),
    **dict.fromkeys(("dict", "Dict"), MappingValidator(ANY_VALUE, ANY_VALUE)),
    "frozendict": MappingValidator(ANY_VALUE, ANY_VALUE, frozen=True),
    Descriptor.__name__: MappingValidator(STRING, ANY_VALUE),
    FieldProperties.__name__: _FIELD_VALIDATOR,
    Limit.__name__: LimitValidator(accepts_counts=True, expected="a count or a share, such as 100 or 5%"),
    Share.__name__: LimitValidator(accepts_counts=False, expected="a share, such as 5%"),
    Duration.__name__: DurationValidator(),
    OnError.__name__: EnumValidator(get_args(OnError.__value__)),
    Selector.__name__: UnionValidator([STRING, ListValidator(STRING), INTEGER, NULL]),
}
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Annotated")
_ANY_NODE = ast.Name("Any")


@frozen_record
class Annotation:
    """An expression, with the scope in which its names are resolved."""

    node: ast.expr | ast.ClassDef
    module: SourceModule
    type_arguments: Mapping[str, Annotation] = field(default_factory=dict)
    # The definitions that were expanded to reach `node`: all of them, and those inside the innermost container.
    ancestors: frozenset[ast.AST] = frozenset()
    direct_ancestors: frozenset[ast.AST] = frozenset()

    def to_validator(self) -> Validator:
        options: list[Validator] = []
        for member in self._iter_union_members():
            validator = member._convert_member()
            options += validator.options if isinstance(validator, UnionValidator) else [validator]
        if len(options) > 1 and all(isinstance(option, EnumValidator) for option in options):
            return EnumValidator(
                [value for option in options if isinstance(option, EnumValidator) for value in option.values]
            )
        return UnionValidator(options) if len(options) > 1 else options[0]

    def list_type_names(self) -> list[str]:
        """Return the library names, such as `OutPath`, of the annotation and its union's members."""
        return [name for member in self._iter_union_members() if (name := member._get_library_name())]

    def iter_addresses(self, value: object) -> Iterator[tuple[str, str]]:
        """Yield the type name and the text of each address in `value`, which has this type, at any depth."""
        annotation = replace(self, direct_ancestors=frozenset())
        if isinstance(value, str):
            yield from ((name, value) for name in annotation.list_type_names() if name in _ADDRESS_TYPE_NAMES)
            return
        for member in annotation._iter_union_members():
            match value, member._split_subscript():
                case list(items), ("list" | "List" | "Sequence", [item_type]):
                    for item in items:
                        yield from item_type.iter_addresses(item)
                case Mapping() as mapping, ("dict" | "Dict" | "Mapping" | "frozendict", [key_type, item_type]):
                    for key, item in mapping.items():
                        yield from key_type.iter_addresses(key)
                        yield from item_type.iter_addresses(item)
                case Mapping() as mapping, _ if member._is_typed_dict():
                    for name, (item_type, _) in member.list_members().items():
                        yield from item_type.iter_addresses(mapping.get(name))

    def contains_address(self, path: frozenset[ast.AST] = frozenset()) -> bool:
        """Return whether a value of this type can contain an address. `path` has the enclosing types."""
        for member in replace(self, direct_ancestors=frozenset())._iter_union_members():
            if member._get_library_name() in _ADDRESS_TYPE_NAMES:
                return True
            if member.node in path:
                continue
            item_types = member._split_subscript()[1]
            if member._is_typed_dict():
                item_types = [item for item, _ in member.list_members().values()]
            if any(item.contains_address(path | {member.node}) for item in item_types):
                return True
        return False

    def find_unpacked_class(self) -> Annotation | None:
        """Return the TypedDict of `Unpack[TypedDict]`."""
        name, arguments = self._expand()._split_subscript()
        if name != "Unpack" or not arguments:
            return None
        target = arguments[0]._expand()
        target._validate_name()
        return target if target._is_typed_dict() else None

    def list_members(self) -> dict[str, tuple[Annotation, bool]]:
        """Return each key of this TypedDict, inherited ones too, with its annotation and whether it is required."""
        assert isinstance(self.node, ast.ClassDef)
        members: dict[str, tuple[Annotation, bool]] = {}
        for base in self._list_bases():
            if base._is_typed_dict():
                members |= base.list_members()
        is_total = not any(
            option.arg == "total" and ast.unparse(option.value) == "False" for option in self.node.keywords
        )
        for statement in self.node.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                member = replace(self, node=statement.annotation)
                _, qualifiers = member._strip_qualifiers()
                is_required = "Required" in qualifiers or (is_total and "NotRequired" not in qualifiers)
                members[statement.target.id] = (member, is_required)
        return members

    def _convert_member(self) -> Validator:
        if isinstance(self.node, ast.Constant) and self.node.value is None:
            return NULL
        if self._is_typed_dict():
            members = self.list_members()
            validators = {name: member._convert_item() for name, (member, _) in members.items()}
            return RecordValidator(validators, [name for name, (_, is_required) in members.items() if is_required])
        match self._split_subscript():
            case "Literal", arguments:
                return _convert_literal(arguments)
            case "list" | "List" | "Sequence", [item]:
                return ListValidator(item._convert_item())
            case ("dict" | "Dict" | "Mapping" | "frozendict") as name, [key, value]:
                return MappingValidator(key._convert_item(), value._convert_item(), frozen=name == "frozendict")
        self._validate_name()
        return _VALIDATORS_BY_TYPE_NAME.get(self._get_library_name(), ANY_VALUE)

    def _validate_name(self) -> None:
        """Raise if the annotation, or the generic type that it subscripts, is a name that nothing defines."""
        reference = replace(self, node=self.node.value) if isinstance(self.node, ast.Subscript) else self
        name = reference._get_library_name()
        if isinstance(name, UndefinedName) and name not in _VALIDATORS_BY_TYPE_NAME:
            raise SpecError(
                f"{self.module.path.name}: Cannot resolve the annotation {ast.unparse(self.node)!r}, because "
                f"{name!r} is not defined. Import or define it, or use `Any`.",
                code="unresolved-annotation",
            )

    def _convert_item(self) -> Validator:
        """Convert the type of a container's items. A recursive type is expanded only as deep as a value goes."""
        item = replace(self, direct_ancestors=frozenset())
        if any(member.direct_ancestors & self.ancestors for member in item._iter_union_members()):
            return LazyValidator(replace(item, ancestors=frozenset()).to_validator)
        return item.to_validator()

    def _iter_union_members(self) -> Iterator[Annotation]:
        annotation, _ = self._strip_qualifiers()
        name, arguments = annotation._split_subscript()
        if isinstance(node := annotation.node, ast.BinOp):
            arguments = [replace(annotation, node=node.left), replace(annotation, node=node.right)]
        elif name == "Optional":
            arguments.append(replace(annotation, node=ast.Constant(None)))
        elif name != "Union" or not arguments:
            yield annotation
            return
        for argument in arguments:
            yield from argument._iter_union_members()

    def _strip_qualifiers(self) -> tuple[Annotation, list[str]]:
        annotation = self._expand()
        name, arguments = annotation._split_subscript()
        if name not in _QUALIFIERS or not arguments:
            return annotation, []
        inner, qualifiers = arguments[0]._strip_qualifiers()
        return inner, [name, *qualifiers]

    def _expand(self) -> Annotation:
        """Replace a string, a type variable or an alias with its value, until the outermost node is none of those."""
        match self.node:
            case ast.Constant(value=str(text)):
                with suppress(SyntaxError):  # the string may be a description
                    return replace(self, node=ast.parse(text.strip(), mode="eval").body)._expand()
            case ast.Name(id=name) if name in self.type_arguments:
                return self.type_arguments[name]._expand()
            case ast.Call(func=function, args=[_, base]) if (
                self.module.resolve_reference(function) in _ALIAS_CONSTRUCTORS
            ):
                return replace(self, node=base)._expand()
            case (ast.Name() | ast.Attribute() as reference) | ast.Subscript(value=reference):
                if isinstance(definition := self.module.resolve_reference(reference), Definition):
                    return self._instantiate(definition, self._split_subscript()[1])
        return self

    def _instantiate(self, definition: Definition, arguments: list[Annotation]) -> Annotation:
        node = definition.node
        # A function is no type, and `type A = A | int` has no meaning.
        if isinstance(node, ast.FunctionDef) or node in self.direct_ancestors:
            return replace(self, node=_ANY_NODE)
        scope = Annotation(
            node.value if isinstance(node, ast.TypeAlias) else node,
            definition.module,
            ancestors=self.ancestors | {node},
            direct_ancestors=self.direct_ancestors | {node},
        )
        if arguments and isinstance(node, ast.Name | ast.Attribute):  # `Items = list`, used as `Items[int]`
            names = [f"argument {index}" for index in range(len(arguments))]
            subscript = ast.Subscript(node, ast.Tuple([ast.Name(name) for name in names]))
            return replace(scope, node=subscript, type_arguments=dict(zip(names, arguments, strict=True)))._expand()
        type_arguments: dict[str, Annotation] = {}
        for index, (name, default) in enumerate(_get_type_parameters(definition).items()):
            fallback = replace(scope, node=default, type_arguments=dict(type_arguments))
            type_arguments[name] = arguments[index] if index < len(arguments) else fallback
        return replace(scope, type_arguments=type_arguments)._expand()

    def _split_subscript(self) -> tuple[str, list[Annotation]]:
        """Return the library name and the arguments of `Name[A, B]`."""
        if not isinstance(self.node, ast.Subscript):
            return "", []
        nodes = self.node.slice.elts if isinstance(self.node.slice, ast.Tuple) else [self.node.slice]
        return replace(self, node=self.node.value)._get_library_name(), [replace(self, node=node) for node in nodes]

    def _get_library_name(self) -> str:
        symbol = "" if isinstance(self.node, ast.ClassDef) else self.module.resolve_reference(self.node)
        return symbol if isinstance(symbol, str) else ""

    def _list_bases(self) -> list[Annotation]:
        bases = self.node.bases if isinstance(self.node, ast.ClassDef) else []
        return [replace(self, node=base)._expand() for base in bases]

    def _is_typed_dict(self) -> bool:
        return any(base._get_library_name() == "TypedDict" or base._is_typed_dict() for base in self._list_bases())


def _convert_literal(arguments: list[Annotation]) -> Validator:
    values = []
    for argument in arguments:
        assert isinstance(argument.node, ast.expr)
        try:
            values.append(ast.literal_eval(argument.node))
        except ValueError:
            if not isinstance(nested := argument.to_validator(), EnumValidator):  # such as a member of an enum
                return ANY_VALUE
            values += nested.values
    return EnumValidator(values)


def _get_type_parameters(definition: Definition) -> dict[str, ast.expr]:
    """Return the type parameters of a generic alias or class, in order, each with its type when it is omitted."""
    node = definition.node
    if isinstance(node, ast.TypeAlias | ast.ClassDef) and node.type_params:
        variables = (parameter for parameter in node.type_params if isinstance(parameter, ast.TypeVar))
        return {variable.name: variable.default_value or variable.bound or _ANY_NODE for variable in variables}
    roots: list[ast.AST] = [*node.bases] if isinstance(node, ast.ClassDef) else [node]
    names = [child for root in roots for child in ast.walk(root) if isinstance(child, ast.Name)]
    names.sort(key=lambda name: (name.lineno, name.col_offset))
    return {name.id: _ANY_NODE for name in names if _is_type_variable(name, definition.module)}


def _is_type_variable(name: ast.Name, module: SourceModule) -> bool:
    match module.resolve_reference(name):
        case Definition(node=ast.Call(func=function), module=defining_module):
            return defining_module.resolve_reference(function) == "TypeVar"
    return False
