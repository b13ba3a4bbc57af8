"""Write docs/processors.md and the JSON Schema, from the signatures and docstrings of the standard processors."""

from pathlib import Path

from streamdag.spec.json_schema import SCHEMA_FILE, serialize_spec_schema
from streamdag.spec.resolution import PROCESSOR_ALIASES
from streamdag.spec.signatures.docstrings import list_standard_processors, read_docstring
from streamdag.spec.signatures.reader import read_signature

PAGE_PATH = Path(__file__).with_name("processors.md")
PAGE_HEADER = """# Processors

<!-- Written by `make docs` from the files in processors/. Edit those. -->

`resources` selects a step's resources: a name or regular expression, a list of names, or an index from 0 (from the end
if negative). By default, it selects all. A selector that matches nothing is an error; a name in a list that matches
nothing gives a notice. An [address](data.md#addresses) is a path or a URL. In a parameter's name, `-` and `_` are
equivalent.
"""


def render_page():
    scripts = list_standard_processors()
    links = " · ".join(f"[{name}](#{name.replace('.', '')})" for name in scripts)
    sections = (render_section(name, script) for name, script in scripts.items())
    return "\n".join([PAGE_HEADER, f"{links}\n", *sections])


def render_section(name, script):
    docstring = read_docstring(script)
    parameters = read_signature(script).parameters
    descriptions = dict(docstring.descriptions)
    if "resources" in parameters.keys:
        descriptions.setdefault(("resources",), "")  # the page's header describes it
    described_keys = {key for keys in descriptions | docstring.inherited_descriptions for key in keys}
    if undescribed_keys := parameters.keys.keys() - described_keys:
        raise SystemExit(f"The docstring of {name} does not describe the parameters {sorted(undescribed_keys)}.")
    parts = [f"## {name}\n\n{docstring.text}\n"]
    parts += [f"\nIts older name is `{alias}`.\n" for alias, target in PROCESSOR_ALIASES.items() if target == name]
    if descriptions:
        parts.append("\n| Parameter | Default | Meaning |\n|---|---|---|\n")
    for keys, description in descriptions.items():
        parts.append(render_row(keys, description, docstring.defaults, parameters.required))
    return "".join(parts)


def render_row(keys, description, defaults, required_keys):
    names = ", ".join(f"`{key.rstrip('_')}`" for key in keys)
    default_texts = ("required" if key in required_keys else format_default(defaults.get(key)) for key in keys)
    return f"| {names} | {', '.join(filter(None, default_texts))} | {description} |\n"


def format_default(value):
    if value in (None, ()):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
    PAGE_PATH.with_name(SCHEMA_FILE).write_text(serialize_spec_schema())
