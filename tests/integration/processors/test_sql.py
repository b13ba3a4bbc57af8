from support.project import dump, load, step

SALES = 'who,"a ""b",price,day,at\nann,01,1.50,31/01/2020,2020-01-01T10:00:00+02:00\nann,02,2.5,01/02/2020,\nbo,,,,\n'


def test_query_reads_typed_values_and_replaces_the_resource_of_its_name(project):
    query = """
        select who, sum(price) as total, max(day) + 1 as next, list("a ""b") as codes, max("at") as "at",
            count(*) > 1 as many,
            max(day)::timestamp - min(day)::timestamp as span, {'n': count(*)} as facts, 1 / 4 as share
        from t group by 1 order by 1"""
    assert project.transform_csv(SALES, step("sql", name="t", query=query)) == (
        "who,total,next,codes,at,many,span,facts,share\n"
        'ann,4.00,2020-02-02,"[""01"", ""02""]",2020-01-01T10:00:00+02:00,True,P1D,"{""n"": 2}",0.25\n'
        'bo,,,[null],,False,,"{""n"": 1}",0.25\n'
    )
    assert project.read_types() == [
        "string",
        "number",
        "date",
        "array",
        "datetime",
        "boolean",
        "duration",
        "object",
        "number",
    ]
    assert project.get_dirty_reasons() == {}


def test_source_resources_are_unchanged_and_now_makes_the_pipeline_dirty(project):
    project.write("t.csv", "a\n1\n2\n")
    project.write("u.csv", "a\n")
    project.run(
        load(),
        load("u"),
        step("sql", name="n", query="select a, now() is null as b from t anti join u using (a)"),
        dump(),
    )
    assert (project.read_output(), project.read_output("n")) == ("a\n1\n2\n", "a,b\n1,False\n2,False\n")
    assert "current time" in project.get_dirty_reasons()["./p"][0]


def test_keys_follow_renamed_fields_and_dropped_keys_are_reported(project):
    project.write("t.csv", "id,price\n1,1.50\n2,2.5\n")
    project.write("u.csv", "t_id\n1\n")
    reference = {"fields": ["t_id"], "reference": {"resource": "t", "fields": ["id"]}}
    steps = [load(), step("set_keys", primaryKey="id"), load("u")]
    steps.append(step("set_keys", resources="u", foreignKeys=[reference]))
    project.run(*steps, step("sql", name="t", query="select id as code, price from t where price > 0"), dump())
    assert (project.read_output(), project.read_schema()["primaryKey"]) == ("code,price\n1,1.50\n2,2.5\n", ["code"])
    assert project.read_schema("u")["foreignKeys"][0]["reference"] == {"resource": "t", "fields": ["code"]}

    output = project.run(*steps, step("sql", name="t", query="select sum(price) as total from t"), dump())
    assert "primary key (id) of 't' is dropped" in output
    assert "foreign key (t_id) of 'u'" in output
    assert ("primaryKey" in project.read_schema(), "foreignKeys" in project.read_schema("u")) == (False, False)


def test_undeclared_key_fails_only_in_a_table_that_the_query_reads(project):
    add_key = project.write_row_script("add_key", "row['coupon'] = 'X'")
    output = project.run_expecting_error("id\n1\n", add_key, step("sql", name="t", query="select * from t"))
    assert "field 'coupon'" in output
    project.run(load(), add_key, step("sql", name="t", query="select 1 as total"), dump())
    assert project.read_output() == "total\n1\n"
