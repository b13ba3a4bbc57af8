"""Detects inferred string fields that hold numbers or dates, for which the order of the text would be wrong."""

from collections.abc import Iterable, Iterator

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_text_column
from streamdag.columnar.field import TEXT_TYPES, Field
from streamdag.errors import DataError, format_value
from streamdag.model.descriptor import FORCED_STRING, INFERRED, PRESERVES_EMPTY_STRINGS, UNTYPED
from streamdag.model.record import frozen_record

_NUMBER = (
    r"-?(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:[,. '\xa0\u202f][0-9]{3})+)(?:[.,][0-9]+(?:[eE][+-]?[0-9]+)?)?"
    r"|-?[0-9]+[eE][+-][0-9]+|-?\.[0-9]+"
)
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:Z|[+-][0-9]{2}:?[0-9]{2}| ?[AaPp][Mm])?"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_DAY = r"[0-9]{1,2}"
_PADDED_DAY = r"(?:0[1-9]|[12][0-9]|3[01])"  # unlike the parts of a version number
_YEAR = r"(?:[0-9]{2}|[0-9]{4})"
_MONTH_NAME = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_OTHER_DATE = (
    rf"{_DAY}[/.-]{_DAY}[/.-][0-9]{{4}}|{_DAY}/{_DAY}/[0-9]{{2}}|[0-9]{{4}}[/-]{_DAY}[/-]{_DAY}"
    rf"|{_PADDED_DAY}[.-]{_PADDED_DAY}[.-][0-9]{{2}}|(?:0?[1-9]|1[0-2])/(?:19|20)[0-9]{{2}}"
    rf"|(?:{_DAY}[ -]?)?{_MONTH_NAME}[ -]?{_YEAR}|{_MONTH_NAME} {_DAY},? {_YEAR}"
)
_VALUE = rf"^(?:{_NUMBER}|(?:{_ISO_DATE}|{_OTHER_DATE})(?:[ T]{_CLOCK})?|{_CLOCK})$"
# Cells that match this sort correctly as text if all have the same length.
_FIXED_WIDTH = rf"^(?:[0-9]+|{_ISO_DATE}(?:[ T][0-9:.]+Z?)?|[0-9]{{2}}:[0-9:.]+)$"
_PLACEHOLDER = (
    r"(?i)^(?:[\p{Pd}.?*_ ]+|#[a-z/0_]+[!?]?|n[/.]?[ad]\.?|nan|nat|nil|null|none|\\n|missing|unknown|tb[acd])$"
)
_CODE = r"^(?:[\w./-]*[0-9][\w./-]*|[A-Z]+[0-9][A-Z0-9]* [A-Z0-9]+)$"
# A column with a larger share of cells such as B7 or 01234 is a column of codes.
_MAX_CODE_SHARE = 0.2
# This many distinct cells, with no number or date in their batch, show that the column is text.
_MIN_DISTINCT_TEXTS = 1000


@frozen_record
class _Example:
    cell: str
    location: str  # the resource, row and field


class TextOrderValidator:
    """Call `update` with every batch of a resource, then `validate` before using the order of `field`."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._is_exempt = not is_inferred_text(field)
        self._value_count = self._code_count = self._word_count = 0
        self._lengths: set[int] = set()
        self._is_fixed_width = True
        self._first_text_value: _Example | None = None
        self._first_outlier: _Example | None = None

    def update(self, batch: Batch) -> None:
        if self._is_exempt:
            return
        column = batch.get_column(self._field.name)
        text = column.data if column.is_text else to_text_column(column).data
        is_present = ~text.is_in(["", *self._field.missing_values]).fill_null(True)
        is_value = text.str.contains(_VALUE) & is_present
        if is_value.any():
            self._count_values(text.filter(is_value))
            if column.is_text and not self._first_text_value:
                self._first_text_value = self._get_example(batch, text, is_value)
        elif text.head(2 * _MIN_DISTINCT_TEXTS).n_unique() >= _MIN_DISTINCT_TEXTS:
            self._is_exempt = True
            return
        is_outlier = is_present & ~is_value
        if is_outlier.any():
            self._count_outliers(text.filter(is_outlier))
            self._first_outlier = self._first_outlier or self._get_example(batch, text, is_outlier)

    def validate(self) -> None:
        if self._is_exempt or self._value_count <= self._code_count + self._word_count:
            return
        sorts_as_text = self._is_fixed_width and len(self._lengths) == 1
        code_share = self._code_count / (self._value_count + self._code_count)
        if code_share > _MAX_CODE_SHARE or (self._code_count and sorts_as_text):
            return
        string_hint = "To order it as text, declare `type: string`."
        if outlier := self._first_outlier:
            raise DataError(
                f"{outlier.location}: {format_value(outlier.cell)} is not a number or a date, unlike other cells, so "
                "the field was inferred as a string and would be ordered as text. Declare its type with set_types, "
                f"and list the cells that mean null in its `missingValues`. {string_hint}",
                code="ambiguous-order",
            )
        if (value := self._first_text_value) and not sorts_as_text:
            raise DataError(
                f"{value.location}: {format_value(value.cell)} looks like a number or a date, but the field was "
                "inferred as a string and would be ordered as text. Declare its type with set_types, with a `format` "
                f"such as '%d/%m/%Y' for a date, or the `decimalChar` and `groupChar` of a number. {string_hint}",
                code="ambiguous-order",
            )

    def _count_values(self, values: pl.Series) -> None:
        self._value_count += len(values)
        if self._is_fixed_width and len(self._lengths) <= 1:
            self._lengths.update(values.str.len_bytes().unique())
            self._is_fixed_width = values.str.contains(_FIXED_WIDTH).all()

    def _count_outliers(self, outliers: pl.Series) -> None:
        others = outliers.filter(~outliers.str.contains(_PLACEHOLDER))
        code_count = int(others.str.contains(_CODE).sum())
        self._code_count += code_count
        self._word_count += len(others) - code_count

    def _get_example(self, batch: Batch, text: pl.Series, mask: pl.Series) -> _Example:
        index = mask.arg_true()[0]
        return _Example(text[index], batch.describe_cell(index, self._field.name))


def validate_text_order(batches: Iterable[Batch], fields: Iterable[Field]) -> Iterator[Batch]:
    """Yield `batches`. After the last, raise an error if one of `fields` must not be ordered as text."""
    validators = [TextOrderValidator(field) for field in fields]
    for batch in batches:
        for validator in validators:
            validator.update(batch)
        yield batch
    for validator in validators:
        validator.validate()


def is_inferred_text(field: Field) -> bool:
    """Return whether `field` is text because of inference, and not because of a declaration or a typed source."""
    if not field.is_inferred or field.type not in TEXT_TYPES or FORCED_STRING in field.descriptor[INFERRED]:
        return False
    return (
        field.type == "any"
        or UNTYPED in field.descriptor[INFERRED]
        or not field.descriptor.get(PRESERVES_EMPTY_STRINGS)
    )
