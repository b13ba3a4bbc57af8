"""Every spec yields pipelines, or errors with a location. The specs are read, and never run."""

import json
import re

import pytest
import yaml

from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.project import Project
from streamdag.planner.spec_digests import compute_spec_settings, compute_step_digests
from streamdag.spec.discovery import SPEC_FILE, discover_pipelines
from streamdag.spec.json_schema import build_spec_schema
from streamdag.spec.variables import Instance
from support.examples import list_example_specs
from support.mutations import EDGE_CASE_TEXTS, generate_edge_case_value, mutate_sequence, mutate_tree

EXAMPLES = [spec for _, spec in list_example_specs()]
DEFINITIONS = build_spec_schema()["definitions"]
KEYS = sorted({key for definition in DEFINITIONS.values() for key in definition.get("properties", ())})
PROCESSORS = [name for name in DEFINITIONS if name.startswith("run.") and f'"{name[4:]}"' in json.dumps(DEFINITIONS)]
YAML_TOKENS = [
    *(b"\n", b" ", b"\t", b"- ", b": ", b"? ", b"[", b"{", b"'", b'"', b"|", b"#", b"\xff", b"\0", b"---\n", b"<<: "),
    *(
        b"&a ",
        b"*a",
        b"!x ",
        b" 2024-13-45 ",
        b" 0x_ ",
        b" = ",
        b'"\\ud800"',
        b"\n  a: %s\n" % (b"[" * 600 + b"]" * 600),
    ),
    *(b"!!%s " % tag for tag in b"set binary omap pairs int float bool timestamp map seq str null".split()),
]
CHECKS = [{"sql": "select 1"}, {"drift": {"field": "a", "max": "5%"}, "tables": ["t"]}, {"run": "t", "parameters": {}}]
PROCESSOR_SOURCE = """import streamdag
from streamdag import processor
from typing import *
from .t import More
class Item(TypedDict, total=False): c: "Item | Literal[1, 'x']"
@processor(traits=lambda a, b: streamdag.StepTraits(fields_read=list(a or ())))
def custom(package, a: "dict[str, Share] | None" = None, *, b: list[Item], **more: Unpack[More]): pass
"""
PYTHON_TOKENS = [*"[]()|,.*\"'\0é\n", "None", "...", "-" * 3000, "int|" * 2000, "." * 50, "Optional[int]", "x" * 300]


def generate_value(rng, schema):
    """Return a value that usually matches `schema`, a part of the spec's JSON Schema."""
    if rng.random() < 0.03 or schema in ({}, True, False):
        return generate_edge_case_value(rng, KEYS)
    if name := schema.get("$ref"):
        return generate_value(rng, DEFINITIONS[name.rpartition("/")[2]])
    if options := schema.get("anyOf") or ("type" not in schema and schema.get("allOf")):
        return generate_value(rng, rng.choice([options[0], *options]))
    json_types = schema.get("type", [])
    if properties := schema.get("properties"):
        required_text = json.dumps(
            [part for part in schema.get("allOf", []) if "if" not in part and len(part.get("anyOf", [])) < 3]
        )
        keys = [key for key in properties if f'"{key}"' in required_text or rng.random() < 2 / len(properties)]
        return {key: generate_value(rng, properties[key]) for key in keys}
    if "object" in json_types:
        return {
            rng.choice(EDGE_CASE_TEXTS): generate_value(rng, schema["additionalProperties"])
            for _ in range(rng.randrange(3))
        }
    if "array" in json_types:
        return [generate_value(rng, schema["items"]) for _ in range(rng.randrange(3))]
    values_by_type = {"boolean": [True, False], "integer": [0, 1, -1], "null": [None]}
    return rng.choice(
        schema.get("enum")
        or next((values_by_type[name] for name in values_by_type if name in json_types), EDGE_CASE_TEXTS)
    )


def generate_step(rng):
    name = rng.choice(PROCESSORS)
    return {"run": name.removeprefix("run."), "parameters": generate_value(rng, DEFINITIONS[name])}


@pytest.fixture
def read_spec(project):
    project.write("t.py", "from typing import TypedDict\nclass More(TypedDict, total=False): d: int")
    planner_project = Project(project.root)

    def read_spec(content):
        project.write(SPEC_FILE, content if isinstance(content, bytes) else yaml.dump(content, **dump_options))
        graph = DependencyGraph(discover_pipelines(project.root, Instance()), {}, {})
        for pipeline in graph.pipelines.values():
            for error in graph.list_errors(pipeline):
                assert re.match(r"pipeline-spec\.yaml(, line \d+)?: ", error.message), error
                # A standard processor has traits for all parameters that its signature accepts.
                assert error.code != "invalid-traits" or "<code>" in error.message, error
            if not pipeline.errors:
                assert len(compute_step_digests(planner_project, pipeline)) == len(pipeline.steps) > 0
                assert compute_spec_settings(planner_project, pipeline)
        return graph

    dump_options = {"Dumper": yaml.CSafeDumper, "sort_keys": False}
    return read_spec


def test_mutated_examples(fuzz, read_spec):
    def run_case(rng):
        spec = mutate_tree(rng, rng.choice(EXAMPLES), KEYS)
        assert set(read_spec(spec).pipelines) in ({f"./{name}" for name in spec}, {f"./{SPEC_FILE}"})

    fuzz(150, run_case)


def test_every_key_of_a_pipeline(fuzz, read_spec):
    def run_case(rng):
        keys = generate_value(rng, DEFINITIONS["pipeline"])
        steps = [generate_value(rng, DEFINITIONS["step"]) if rng.random() < 0.5 else {"run": "t"}]
        definition = (
            {"vars": {"a": generate_edge_case_value(rng)}, **keys, "pipeline": steps}
            if isinstance(keys, dict)
            else keys
        )
        assert list(read_spec({"p": definition}).pipelines) == ["./p"]

    fuzz(400, run_case)


def test_every_parameter_of_a_processor(fuzz, read_spec):
    def run_case(rng):
        steps = [generate_step(rng) for _ in range(rng.randint(1, 2))]
        steps[0] = rng.choice([steps[0], {"run": "load", "parameters": {"from": "t.csv", "watermark": "a"}}])
        pipeline = read_spec({"p": {"vars": {"a": generate_edge_case_value(rng)}, "pipeline": steps}}).pipelines["./p"]
        assert pipeline.errors or [step.name for step in pipeline.steps] == [step["run"] for step in steps]

    fuzz(150, run_case)


def test_mutated_checks(fuzz, read_spec):
    def run_case(rng):
        checks = [mutate_tree(rng, rng.choice(CHECKS), list(DEFINITIONS["check"]["properties"]))]
        pipeline = read_spec({"p": {"pipeline": [{"run": "t"}], "checks": checks}}).pipelines["./p"]
        assert pipeline.errors or len(pipeline.checks) == 1

    fuzz(150, run_case)


def test_mutated_signatures(fuzz, read_spec):
    def run_case(rng):
        steps = [
            {
                "code": mutate_sequence(rng, PROCESSOR_SOURCE, PYTHON_TOKENS),
                "parameters": {"a": generate_edge_case_value(rng), "b": [{"c": 1}]},
            }
        ]
        assert list(read_spec({"p": {"pipeline": steps}}).pipelines) == ["./p"]

    fuzz(150, run_case)


def test_mutated_yaml(fuzz, read_spec):
    texts = [yaml.safe_dump(spec, sort_keys=False).encode() for spec in EXAMPLES]
    fuzz(200, lambda rng: read_spec(mutate_sequence(rng, rng.choice(texts), YAML_TOKENS)))
