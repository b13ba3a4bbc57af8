import random

from support.project import dump, load, set_types, step

JOIN = step(
    "join", source={"name": "s", "key": ["k"], "delete": True}, target={"name": "t", "key": ["k"]}, fields={"v": None}
)


def test_join_and_deduplicate_keep_the_order_within_a_small_memory_budget(project):
    rng, padding = random.Random(1), "x" * 150
    keys = [rng.randrange(30_000) for _ in range(40_000)]
    project.write("s.csv", "k,v\n" + "".join(f"{key},{padding}{key}\n" for key in rng.sample(range(20_000), 20_000)))
    project.write("t.csv", "k,w\n" + "".join(f"{key},{padding}\n" for key in keys))
    project.write_pipelines(p=[load(), load("s"), set_types(k="integer"), JOIN, step("deduplicate"), dump()])
    project.run_command("run", "./p", "--memory", "200MB")
    expected = [f"{key},{padding},{f'{padding}{key}' if key < 20_000 else ''}" for key in dict.fromkeys(keys)]
    assert project.read_output().splitlines()[1:] == expected
