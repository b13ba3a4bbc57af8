"""The example specs in pipelines/ and in the docs."""

import re

import yaml

from support.project import REPOSITORY


def list_example_specs():
    """Yield each spec with its location. A doc's list of steps, or keys of one pipeline, become a complete spec."""
    for path in sorted(REPOSITORY.glob("pipelines/**/pipeline-spec.yaml")):
        yield str(path.relative_to(REPOSITORY)), yaml.safe_load(path.read_bytes())
    for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]:
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", path.read_text(), re.S), 1):
            if spec := _complete_spec(yaml.safe_load(text.replace("[…]", "[]"))):
                yield f"{path.name} {number}", spec


def _complete_spec(fragment):
    if isinstance(fragment, list):
        is_steps = all(isinstance(item, dict) and item.keys() & {"run", "flow", "code", "exec"} for item in fragment)
        return is_steps and {"example": {"pipeline": fragment}}
    if fragment.keys() & {"pipeline", "checks", "dependencies", "windows", "schedule"}:
        return {"example": {"pipeline": [], **fragment}}
    return all(isinstance(item, dict) and "pipeline" in item for item in fragment.values()) and fragment
