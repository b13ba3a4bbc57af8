import re
import runpy

import pytest

from streamdag import errors
from streamdag.cli import main
from support.error_codes import collect_error_codes
from support.project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def read_page(name):
    return (REPOSITORY / name).read_text()


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_and_option_is_documented(name):
    options = [(option.secondary_opts or option.opts)[0] for option in main.get_command(None, name).params]
    expected = [f"`streamdag {name}", *(f"`{option}" for option in options if option.startswith("--"))]
    assert [text for text in expected if text not in read_page("docs/specs.md")] == []


def test_processor_reference_matches_generated_text():
    assert runpy.run_path(str(REPOSITORY / "docs/reference.py"))["render_page"]() == read_page("docs/processors.md")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_link_fragments_match_headings(path):
    links = re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)\)", path.read_text())
    assert [link for link in links if link[1] not in list_anchors(path.parent / (link[0] or path.name))] == []


def test_errors_page_lists_each_code_in_source_once():
    classes_section, codes_section = read_page("docs/errors.md").split("\n## Codes\n")
    default_codes = re.findall(r"^\| `[A-Z]\w+` \|.*`([a-z-]+)` \|$", classes_section, re.M)
    specific_codes = re.findall(r"`([a-z-]+)`", re.sub(r"\(.*?\)", "", codes_section))
    assert sorted(default_codes + specific_codes) == sorted(collect_error_codes())


def test_errors_page_has_default_code_of_each_class():
    rows = dict(re.findall(r"^\| `([A-Z]\w+)` \|.*`([a-z-]+)` \|$", read_page("docs/errors.md"), re.M))
    assert rows == {name: getattr(errors, name).code for name in rows}
    assert rows.keys() >= {"StreamdagError", "SpecError", "DataError"}


def test_readme_spec_runs(project):
    project.write("pipeline-spec.yaml", re.search(r"```yaml\n(.*?)```", read_page("README.md"), re.S)[1])
    project.write("sales.csv", "id,copies\n1,2\n")
    project.run_command("run", "./sales")
    assert project.read_output("sales") == "id,copies\n1,2\n"


def test_documented_processors_run(project):
    examples = re.findall(r"```python\n(.*?)```", read_page("docs/writing-processors.md"), re.S)
    sdk_source, traits_source, dpp_source, *_ = examples
    traits_step = {**project.write_script("traits_step", traits_source), "parameters": {"field": "name"}}
    sdk_step = {**project.write_script("sdk_step", sdk_source), "parameters": {"rate": 0.25}}
    steps = [sdk_step, traits_step, project.write_script("dpp_step", dpp_source)]
    output = project.transform_csv("name,price\n ann lee ,1.50\n", *steps, strip=False)
    assert output == "name,price,tax\nAnn Lee,1.50,0.375\n"
