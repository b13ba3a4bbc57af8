"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles five methods for each class. With the hundred records that a run imports, that took a
tenth of a small run's time. These methods are closures instead.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from functools import partial
from typing import Any, NoReturn, dataclass_transform, overload


@overload
def frozen_record[Class: type](cls: Class, /) -> Class: ...
@overload
def frozen_record[Class: type](*, kw_only: bool) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_record(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    """Equivalent to `dataclass(frozen=True, kw_only=kw_only)`, without support for `InitVar` or `init=False`."""
    if cls is None:
        return partial(frozen_record, kw_only=kw_only)
    class_fields = fields(dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only))
    compared_names = [class_field.name for class_field in class_fields if class_field.compare]
    displayed_names = [class_field.name for class_field in class_fields if class_field.repr]

    def get_values(instance: Any) -> tuple[Any, ...]:
        return tuple([getattr(instance, name) for name in compared_names])

    def is_equal(self: Any, other: Any) -> Any:
        return get_values(self) == get_values(other) if type(other) is type(self) else NotImplemented

    def format_record(self: Any) -> str:
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in displayed_names)
        return f"{type(self).__qualname__}({arguments})"

    cls.__init__ = _create_initializer(cls, class_fields)
    cls.__setattr__ = cls.__delattr__ = _reject_mutation
    cls.__eq__ = is_equal
    cls.__hash__ = lambda self: hash(get_values(self))
    cls.__repr__ = format_record
    return cls


def _create_initializer(cls: type, class_fields: tuple[Field[Any], ...]) -> Callable[..., None]:
    defaults = {class_field.name: class_field.default for class_field in class_fields}
    factories = [(entry.name, entry.default_factory) for entry in class_fields if entry.default_factory is not MISSING]
    required_names = {entry.name for entry in class_fields if entry.default is entry.default_factory is MISSING}
    positional_names = [class_field.name for class_field in class_fields if not class_field.kw_only]
    field_count = len(class_fields)
    has_post_init = hasattr(cls, "__post_init__")

    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        argument_count = len(args) + len(kwargs)
        if args:
            kwargs.update(zip(positional_names, args))  # noqa: B905  an extra or repeated argument fails the count
        attributes = defaults | kwargs
        lacks_required = argument_count < field_count and not required_names <= kwargs.keys()
        if len(kwargs) != argument_count or len(attributes) != field_count or lacks_required:
            raise TypeError(
                f"{cls.__name__} has the fields {list(defaults)}, and requires {sorted(required_names)}; "
                f"got {argument_count} arguments, for {list(kwargs)}."
            )
        for name, create_default in factories:
            if name not in kwargs:
                attributes[name] = create_default()
        object.__setattr__(self, "__dict__", attributes)
        if has_post_init:
            self.__post_init__()

    return initialize


def _reject_mutation(self: object, name: str, value: object = None) -> NoReturn:
    raise FrozenInstanceError(f"Cannot change {name!r}: {type(self).__name__} is immutable.")
