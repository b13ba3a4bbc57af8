"""The optimizer. A rule is a function from a physical plan to a physical plan, and reads only the plan."""

from collections.abc import Callable, Collection

from streamdag.planner.optimizer.fusion import fuse_steps
from streamdag.planner.optimizer.splitting import split_by_partition
from streamdag.planner.optimizer.stages import divide_into_stages
from streamdag.planner.optimizer.type_pushdown import push_down_types
from streamdag.planner.physical_plan import PhysicalPlan

# In the order in which they are applied.
RULES: frozendict[str, Callable[[PhysicalPlan], PhysicalPlan]] = frozendict(
    type_pushdown=push_down_types,
    splitting=split_by_partition,
    fusion=fuse_steps,
    stages=divide_into_stages,
)


def optimize_plan(plan: PhysicalPlan, disabled_rules: Collection[str] = ()) -> PhysicalPlan:
    """Apply each of `RULES` whose name is not in `disabled_rules`."""
    if unknown_rules := set(disabled_rules) - RULES.keys():
        raise ValueError(f"Unknown optimizer rules: {sorted(unknown_rules)}.")
    for name, rule in RULES.items():
        if name not in disabled_rules:
            plan = rule(plan)
    return plan
