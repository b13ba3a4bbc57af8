from support.project import assert_error, load, step

RECORD_PARAMETERS = """
    from decimal import Decimal
    from streamdag import Package, processor

    @processor
    def record(package: Package, *, tax_rate: Decimal, name: str = ""):
        package.stats.update(rate=repr(tax_rate), name=name)
"""
LARGE_FRAME = """
    import polars as pl
    from streamdag import Package, processor

    @processor
    def generate(package: Package):
        package["t"].replace(pl.select(item=pl.int_range(400_000).cast(pl.String).str.zfill(60)))
"""


def test_signature_is_the_parameter_schema(project):
    project.write("t.csv", "a\n1\n")
    project.write_script("record", RECORD_PARAMETERS)
    output = project.run(load(), step("record", **{"tax-rate": 0.1, "name": 2018}))
    assert """{"rate": "Decimal('0.1')", "name": "2018"}""" in output
    assert_error(project.run_failing(load(), step("record", tax_rat=1)), "unknown-key", "'tax_rat'", "'tax_rate'")
    assert_error(project.run_failing(load(), step("record", tax_rate="high")), "invalid-value", "number", "'high'")


def test_frame_larger_than_the_shared_memory_slot_arrives_complete(project):
    text = project.transform_csv("item\nx\n", project.write_script("generate", LARGE_FRAME))
    assert text.split()[1:] == [f"{number:060}" for number in range(400_000)]
