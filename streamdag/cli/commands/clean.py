"""`streamdag clean`."""

import os

import click

from streamdag.cli.current_project import open_recovered_project
from streamdag.cli.options import add_instance_options
from streamdag.errors import format_count
from streamdag.executor.step_cache import remove_cache_entries
from streamdag.spec.discovery import list_spec_directories
lazy from streamdag.publish.version_archive import delete_all_versions


@click.command("clean", epilog="Example: streamdag clean")
@click.option("--versions", "removes_versions", is_flag=True, help="Also remove kept versions and rejected runs.")
@add_instance_options
def clean_project(removes_versions: bool) -> None:
    """Remove step caches and the temporary files of crashed runs, but not outputs or history."""
    project = open_recovered_project()
    directories = {project.root, *(project.root / directory for directory in list_spec_directories(project.root))}
    entry_sizes = remove_cache_entries(directories, project.instance.name)
    digests = project.state.file_digests
    missing_paths = [path for path in digests.list_keys() if not os.path.exists(project.to_absolute_path(path))]
    digests.save_all(dict.fromkeys(missing_paths))
    click.echo(f"Removed {format_count(len(entry_sizes), 'cached step')}, {sum(entry_sizes) / 1e6:,.1f} MB.")
    if removes_versions:
        click.echo(f"Removed the kept versions of {format_count(delete_all_versions(project), 'pipeline')}.")
