"""Resolves the source columns of each column of a query. A query that cannot be resolved with certainty has none."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope, traverse_scope

from streamdag.model.database_schemes import DATABASE_SCHEMES
from streamdag.model.identifiers import quote_identifier
from streamdag.model.traces import Dependence, FieldUse, get_weaker_dependence, weaken_uses

# `env` is the scheme of a database whose variable is not set, so its dialect is unknown.
_DIALECTS = {"env": "", **{scheme.name: scheme.sqlglot_dialect for scheme in DATABASE_SCHEMES}}
# Generated steps use this expression to replace a column. For sqlglot, `exclude` is equivalent.
_EXCLUDE_COLUMN_PATTERN = re.compile(r"columns\(lambda name: lower\(name\) <> lower\('((?:[^']|'')*)'\)\)")
_UNSUPPORTED_NODES = (exp.Pivot, exp.Columns, exp.PositionalColumn, exp.Lateral)
# sqlglot would log each query that it cannot parse.
logging.getLogger("sqlglot").setLevel(logging.ERROR)

# Returns the column names of a table, or None if they are unknown.
type ColumnLookup = Callable[[str], Sequence[str] | None]


class QueryLineage(NamedTuple):
    columns: list[tuple[str, list[FieldUse]]]  # each output column's name and inputs
    rows: list[FieldUse]  # the inputs that select or order the rows

    def get_all_uses(self, dependence: Dependence) -> list[FieldUse]:
        """Return the inputs of every column, weakened to `dependence`, and those of the rows."""
        return [*weaken_uses((use for _, uses in self.columns for use in uses), dependence), *self.rows]


class _UnsupportedQueryError(Exception):
    """The query has a construct whose lineage cannot be determined with certainty."""


def resolve_query_lineage(
    query: str, output_names: Sequence[str], get_columns: ColumnLookup, dialect: str = "duckdb"
) -> QueryLineage | None:
    """Return the lineage of `query`, whose result had the columns `output_names`, or None if it is uncertain."""
    try:
        tree = _parse_query(query, dialect)
        # sqlglot does not recognize the column in DuckDB's `price.abs()`.
        has_method_call = dialect == "duckdb" and any(
            isinstance(node.this, exp.Identifier) for node in tree.find_all(exp.Dot)
        )
        if has_method_call or tree.find(*_UNSUPPORTED_NODES):
            return None
        # A stored table's columns may not be in the order in which a pipeline wrote them.
        has_unknown_order = dialect != "duckdb" and any(select.is_star for select in tree.find_all(exp.Select))
        if has_unknown_order and (
            tree.find(exp.SetOperation) or any(alias.columns for alias in tree.find_all(exp.TableAlias))
        ):
            return None
        lineage = _LineageResolver(tree, output_names, get_columns).resolve_query()
        if len(lineage.columns) != len(output_names):
            return None
        return _reorder_columns(lineage, output_names) if has_unknown_order else lineage
    except Exception:  # the database accepted the query, so a failure in sqlglot is not the user's error
        return None


def _parse_query(query: str, dialect: str) -> Any:
    query = _EXCLUDE_COLUMN_PATTERN.sub(
        lambda match: "* exclude ({})".format(quote_identifier(match[1].replace("''", "'"))), query
    )
    [tree] = [statement for statement in sqlglot.parse(query, _DIALECTS.get(dialect, dialect)) if statement]
    for identifier in tree.find_all(exp.Identifier):
        if dialect == "postgresql" and not identifier.quoted:
            identifier.set("this", identifier.name.lower())
    return tree


def _find_stored_tables(tree: Any) -> Iterator[tuple[Scope, exp.Table]]:
    for scope in traverse_scope(tree):
        cte_names = {name.lower() for name in scope.cte_sources}
        yield from ((scope, table) for table in scope.tables if table.db or table.name.lower() not in cte_names)


def _get_table_name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


def _reorder_columns(lineage: QueryLineage, output_names: Sequence[str]) -> QueryLineage:
    """Return `lineage` with its columns in the order of `output_names`. Unnamed columns keep their relative order."""
    names = [name for name, _ in lineage.columns]
    expected_names = [name.lower() for name in output_names]
    unmatched = [(name, uses) for name, uses in lineage.columns if name not in expected_names]
    if len(set(names)) < len(names) or not all(name.startswith("_col_") for name, _ in unmatched):
        raise _UnsupportedQueryError
    columns = [lineage.columns[names.index(name)] if name in names else unmatched.pop(0) for name in expected_names]
    return lineage._replace(columns=columns)


class _LineageResolver:
    def __init__(self, tree: Any, output_names: Sequence[str], get_columns: ColumnLookup) -> None:
        if any(clause.args.get("recursive") for clause in tree.find_all(exp.With)):
            raise _UnsupportedQueryError
        # SQL is case-insensitive, but the result must have the original names.
        self._original_names = {node.name.lower(): node.name for node in tree.find_all(exp.Identifier)}
        self._original_names |= {name.lower(): name for name in output_names}
        table_names = {id(table): _get_table_name(table) for table in tree.find_all(exp.Table)}
        for identifier in tree.find_all(exp.Identifier):
            identifier.set("this", identifier.name.lower())
        # By generated name: a table's original name, and its column names by their lower-case names.
        self._tables: dict[str, tuple[str, dict[str, str]]] = {}
        self._lineage_by_scope: dict[int, QueryLineage] = {}
        selects_whole_table = len(table_names) == 1 and [item.sql() for item in tree.expressions] == ["*"]
        for scope, table in list(_find_stored_tables(tree)):
            name = table_names[id(table)]
            columns = get_columns(name) or (output_names if selects_whole_table else self._infer_columns(scope, table))
            self._register_table(table, name, columns)
        schema: Any = {key: dict.fromkeys(fields, "text") for key, (_, fields) in self._tables.items() if fields}
        self._tree = qualify(tree, dialect="duckdb", schema=schema)
        if self._tree.find(exp.TableColumn):  # a whole row used as one value
            raise _UnsupportedQueryError

    def resolve_query(self) -> QueryLineage:
        return self._resolve_scope(build_scope(self._tree))

    def _infer_columns(self, scope: Scope, table: exp.Table) -> list[str]:
        """Return the columns that `table`, whose schema is unknown, must have for `scope` to be valid."""
        if any(not isinstance(star.parent, exp.Count) for star in scope.find_all(exp.Star)):
            raise _UnsupportedQueryError
        is_only_source = len(scope.references) == 1 and not scope.is_subquery
        names = {column.name for column in scope.expression.find_all(exp.Column) if column.table == table.alias_or_name}
        aliases = {item.alias for item in scope.expression.expressions}
        for column in scope.find_all(exp.Column):
            if column.table or (column.name in aliases and column.find_ancestor(exp.Group, exp.Having, exp.Order)):
                continue
            if not is_only_source:
                raise _UnsupportedQueryError
            names.add(column.name)
        return [self._original_names[name] for name in sorted(names)]

    def _register_table(self, table: exp.Table, name: str, columns: Sequence[str]) -> None:
        """Rename `table` to a generated, unqualified name, as sqlglot cannot mix qualified and unqualified tables."""
        if not isinstance(table.this, exp.Identifier) or table.alias_column_names:
            raise _UnsupportedQueryError
        fields = {column.lower(): column for column in columns}
        if len(fields) != len(columns):
            raise _UnsupportedQueryError
        generated_name = f"streamdag_table_{len(self._tables)}"
        self._tables[generated_name] = (name, fields)
        table.set("alias", exp.TableAlias(this=exp.to_identifier(table.alias_or_name)))
        table.set("this", exp.to_identifier(generated_name))
        table.set("db", None)
        table.set("catalog", None)

    def _resolve_scope(self, scope: Any) -> QueryLineage:
        if not isinstance(scope, Scope):
            raise _UnsupportedQueryError
        if id(scope) not in self._lineage_by_scope:
            if isinstance(scope.expression, exp.Select):
                lineage = self._resolve_select(scope, scope.expression)
            elif isinstance(scope.expression, exp.SetOperation):
                lineage = self._resolve_set_operation(scope, scope.expression)
            else:
                raise _UnsupportedQueryError
            names = [*scope.outer_columns, *(name for name, _ in lineage.columns[len(scope.outer_columns) :])]
            columns = [
                (name, list(dict.fromkeys(uses))) for name, (_, uses) in zip(names, lineage.columns, strict=True)
            ]
            self._lineage_by_scope[id(scope)] = QueryLineage(columns, list(dict.fromkeys(lineage.rows)))
        return self._lineage_by_scope[id(scope)]

    def _resolve_set_operation(self, scope: Scope, query: exp.SetOperation) -> QueryLineage:
        if query.args.get("by_name"):
            raise _UnsupportedQueryError
        left, right = map(self._resolve_scope, scope.set_operation_scopes)
        is_union = isinstance(query, exp.Union)
        columns = [
            (name, left_uses + right_uses if is_union else left_uses)
            for (name, left_uses), (_, right_uses) in zip(left.columns, right.columns, strict=True)
        ]
        if not is_union or query.args.get("distinct") or query.args.get("order"):  # rows are compared
            return QueryLineage(columns, left.get_all_uses("rows") + right.get_all_uses("rows"))
        return QueryLineage(columns, left.rows + right.rows)

    def _resolve_select(self, scope: Scope, query: exp.Select) -> QueryLineage:
        columns = [(item.alias_or_name, self._resolve_output(scope, item.unalias())) for item in query.expressions]
        lineage = QueryLineage(columns, [])
        for _, source in scope.selected_sources.values():
            if isinstance(source, exp.Table):
                lineage.rows.append((self._get_table(source)[0], None, "rows"))
            else:
                lineage.rows.extend(self._resolve_scope(source).rows)
        joins = query.args.get("joins") or []
        if any(join.method == "NATURAL" and not join.args.get("on") for join in joins):
            raise _UnsupportedQueryError
        skipped_keys = ("expressions", "with_", "from_", "joins", "windows")
        clauses = [clause for clause in query.iter_expressions() if clause.arg_key not in skipped_keys]
        clauses += [clause for join in joins for clause in join.iter_expressions() if clause.arg_key != "this"]
        if any(table.args.get("joins") for table in scope.tables):  # a parenthesized join
            raise _UnsupportedQueryError
        for clause in clauses:
            lineage.rows.extend(self._collect_uses(scope, clause, "rows", dict(columns)))
        if any(map(_depends_on_all_columns, clauses)):
            lineage.rows.extend(lineage.get_all_uses("rows"))
        return lineage

    def _resolve_output(self, scope: Scope, expression: Any) -> list[FieldUse]:
        return self._collect_uses(scope, expression, "copied" if isinstance(expression, exp.Column) else "computed", {})

    def _collect_uses(
        self, scope: Scope, expression: Any, dependence: Dependence, aliases: dict[str, list[FieldUse]]
    ) -> list[FieldUse]:
        uses: list[FieldUse] = []
        subqueries = {id(subquery.expression): subquery for subquery in scope.subquery_scopes}
        for node in expression.walk(prune=lambda node: id(node) in subqueries):
            if id(node) in subqueries:
                lineage = self._resolve_scope(subqueries[id(node)])
                if isinstance(node.parent, exp.Exists):
                    uses += lineage.rows
                else:
                    uses += lineage.get_all_uses(get_weaker_dependence(dependence, "computed"))
            elif isinstance(node, exp.Window) and node.alias:
                [definition] = [window for window in scope.expression.args["windows"] if window.name == node.alias]
                uses += self._collect_uses(scope, definition, dependence, aliases)
            elif (isinstance(node, exp.Query) and not isinstance(node, exp.Subquery)) or (
                isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
            ):
                raise _UnsupportedQueryError
            elif isinstance(node, exp.Column):
                uses += weaken_uses(self._resolve_column(scope, node, aliases), dependence)
        return uses

    def _resolve_column(
        self, scope: Scope | None, column: exp.Column, aliases: dict[str, list[FieldUse]]
    ) -> Iterable[FieldUse]:
        if not column.table and column.name in aliases:
            return aliases[column.name]
        while scope and column.table not in scope.sources:
            scope = scope.parent
        if not scope:
            raise _UnsupportedQueryError
        if isinstance(source := scope.sources[column.table], exp.Table):
            table_name, fields = self._get_table(source)
            if column.name not in fields:
                raise _UnsupportedQueryError
            return [(table_name, fields[column.name], "copied")]
        matches = [uses for name, uses in self._resolve_scope(source).columns if name == column.name]
        if len(matches) != 1:
            raise _UnsupportedQueryError
        return matches[0]

    def _get_table(self, table: exp.Table) -> tuple[str, dict[str, str]]:
        if table.name not in self._tables:
            raise _UnsupportedQueryError
        return self._tables[table.name]


def _depends_on_all_columns(clause: Any) -> bool:
    """Return whether `clause` is `distinct`, `group by all` or `order by all`, or refers to a column by position."""
    if clause.args.get("all") or (isinstance(clause, exp.Distinct) and not clause.args.get("on")):
        return True
    if not isinstance(clause, exp.Distinct | exp.Group | exp.Order):
        return False
    items = (item.this if isinstance(item, exp.Ordered) else item for item in clause.expressions)
    return any(isinstance(item, exp.Var | exp.Literal) for item in items)
