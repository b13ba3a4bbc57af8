"""The Table Schema types, by name."""

from streamdag.columnar.types.base import FieldType
from streamdag.columnar.types.numeric import IntegerType, NumberType, YearType
from streamdag.columnar.types.structured import (
    ArrayType,
    DurationType,
    GeoJsonType,
    GeoPointType,
    ListType,
    ObjectType,
    YearMonthType,
)
from streamdag.columnar.types.temporal import DateTimeType, DateType, TimeType
from streamdag.columnar.types.text import AnyType, BooleanType, StringType

FIELD_TYPES: dict[str, FieldType] = {
    type_class.name: type_class()
    for type_class in (
        *(StringType, IntegerType, NumberType, BooleanType, DateType, DateTimeType, TimeType, YearType, YearMonthType),
        *(DurationType, ArrayType, ListType, ObjectType, GeoPointType, GeoJsonType, AnyType),
    )
}
