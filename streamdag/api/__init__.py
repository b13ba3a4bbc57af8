"""The Python API for running pipelines."""

from streamdag.api.outcomes import Outcome, Outcomes, RunFailed
from streamdag.api.running import run

__all__ = ["Outcome", "Outcomes", "RunFailed", "run"]
