from support.project import dump, load, set_types, step


def test_min_and_max_preserve_the_encoding_of_their_source_cells(project):
    project.write("t.csv", "k;a;b;x;y;d;e\nk;3;24;1,5;10,25;31/01/2020;13/02/2020\nk;17;;2,5;1,0;14/03/2020;\n")
    operands = {"top": ["a", "b"], "price": ["x", "y"], "day": ["d", "e"]}
    fields = [{"operation": "max", "target": target, "source": source} for target, source in operands.items()]
    add_maxima = step("add_computed_field", fields=fields)
    minima = {name: {"aggregate": "min"} for name in operands}
    aggregate_minima = step(
        "join", source={"name": "t", "key": ["k"]}, target={"name": "t", "key": None}, fields=minima
    )

    rows = project.collect_rows(load(), add_maxima)
    assert [[row[name] for name in operands] for row in rows] == [
        ["24", "10,25", "13/02/2020"],
        ["17", "2,5", "14/03/2020"],
    ]
    assert project.collect_rows(load(), add_maxima, aggregate_minima) == [
        {"top": "17", "price": "2,5", "day": "13/02/2020"}
    ]
    assert [row["top"] for row in project.collect_rows(load(), set_types(a="integer"), add_maxima)] == ["24", 17]
    project.run(load(), add_maxima, aggregate_minima, dump())
    assert project.read_output("data/t") == "top,price,day\n17,2.5,2020-02-13\n"
