"""A project whose steps run in the test's own process."""

from contextlib import chdir

from streamdag.testing import run_processor
from support.project import Project


class InProcessProject(Project):
    """`run` and `transform_csv` raise a step's error. There is no planner, type pushdown, quarantine or key check."""

    def run(self, *steps):
        """Run `steps` one after another, and return the last one's result. `notices` has those of all steps."""
        result = {}
        self.notices = []
        with chdir(self.root):
            for step in steps:
                result = run_processor(step["run"], result, **step.get("parameters", {}))
                self.notices += result.notices
        return result
