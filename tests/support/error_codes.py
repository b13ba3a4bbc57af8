"""Collects the error codes in the source, without importing it."""

import ast

from support.project import REPOSITORY

CODE_NAMES = {"code", "error_code"}


def collect_error_codes():
    """Return each string that is passed as, assigned to or returned for a `code` or an `error_code`."""
    paths = [*REPOSITORY.glob("streamdag/**/*.py"), *REPOSITORY.glob("processors/**/*.py")]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    code_indexes = dict(_iter_code_parameter_indexes(nodes))
    constants = {
        node.targets[0].id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name) and node.targets[0].id.isupper()
    }
    return {
        code
        for node in nodes
        for expression in _list_code_expressions(node, code_indexes)
        for code in _evaluate_strings(expression, constants)
    }


def _iter_code_parameter_indexes(nodes):
    """Yield the name of each function or class that takes a code by position, with the index of that argument."""
    for node in nodes:
        match node:
            case ast.FunctionDef(args=arguments) if node.name != "__init__":
                names = [argument.arg for argument in arguments.args if argument.arg != "self"]
            case ast.ClassDef(body=body):
                names = [field.target.id for field in body if isinstance(field, ast.AnnAssign)]
                for method in body:
                    if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                        names = [argument.arg for argument in method.args.args[1:]]
            case _:
                continue
        yield from ((node.name, index) for index, name in enumerate(names) if name in CODE_NAMES)


def _list_code_expressions(node, code_indexes):
    match node:
        case ast.keyword(arg=name) | ast.Assign(targets=[ast.Name(id=name)]) if name in CODE_NAMES:
            return [node.value]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in code_indexes:
            return node.args[code_indexes[name] :][:1]
        case ast.FunctionDef(name=name) if name.endswith("error_code"):
            return [child.value for child in ast.walk(node) if isinstance(child, ast.Return)]
    return []


def _evaluate_strings(expression, constants):
    match expression:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.IfExp(body=first, orelse=second) | ast.BoolOp(values=[first, second]):
            return _evaluate_strings(first, constants) + _evaluate_strings(second, constants)
        case ast.Name(id=name) if name in constants:
            return _evaluate_strings(constants[name], constants)
    return []
