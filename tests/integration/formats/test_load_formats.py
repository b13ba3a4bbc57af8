"""Loading downloads, compressed files, globs, S3 objects and rare formats, in whole pipelines."""

import bz2
import gzip
import json

import pytest

from support.formats import load_as_csv, write_zip
from support.project import assert_error, dump, step
from support.servers import run_s3_server

pytestmark = pytest.mark.fused


def test_gzip_download_is_decoded_and_invalid_header_is_not_quoted(project, web):
    web.pages["/t.csv.gz"] = web.pages["/t.csv"] = (gzip.compress(b"a\n1\n"), {"Content-Encoding": "gzip"})
    assert load_as_csv(project, f"{web.url}/t.csv.gz") == load_as_csv(project, f"{web.url}/t.csv") == "a\n1\n"
    output = project.run_failing(step("load", from_=f"{web.url}/t.csv", http_headers={"Authorization": "s3cret\n"}))
    assert_error(output, "connection-failed", "`http_headers`")
    assert "s3cret" not in output


def test_compressed_files_and_zip_members_are_read(project, web):
    project.write("t.jsonl.bz2", bz2.compress(b'{"a": 1}\n'))
    assert load_as_csv(project, "t.jsonl.bz2") == "a\n1\n"
    write_zip(project / "one.zip", {"x/one.tsv": "a\tb\n1\t2\n", "__MACOSX/x/._one.tsv": ""})
    assert load_as_csv(project, "one.zip") == "a,b\n1,2\n"
    write_zip(project / "two.zip", {"1.csv": "a\n1\n", "2.csv": "a\n2\n"})
    assert_error(project.run_failing(step("load", from_="two.zip")), "ambiguous-member", "two.zip#1.csv")
    web.pages["/two.zip"] = ((project / "two.zip").read_bytes(), {"ETag": '"1"'})
    assert load_as_csv(project, f"{web.url}/two.zip#*.csv") == "a\n1\n2\n"
    assert project.get_dirty_reasons() == {}


def test_all_resources_of_a_package_are_loaded_by_default(project):
    schema = {"fields": [{"name": "a", "type": "string"}]}
    project.write_package("in", *({"name": name, "path": "t.csv", "schema": schema} for name in "tu"))
    project.write("in/t.csv", "a\nx\n")
    assert project.collect_rows(step("load_resource", url="in"), resource="u") == [{"a": "x"}]


def test_glob_is_one_table_and_a_tracked_input(project):
    project.write("in/1.csv", "Title\nzip;n\n10001;1\n")
    project.write("in/2/b.csv.gz", gzip.compress(b"N,ZIP\n2.5,01234\n"))
    assert load_as_csv(project, "in/**/*.csv*") == "zip,n\n10001,1\n01234,2.5\n"
    project.write("in/3.csv", "zip,n\n")
    assert project.get_dirty_reasons() == {"./p": ["in/3.csv is new"]}
    assert_error(project.run_failing(step("load", from_="in/*.xlsx")), "no-files", "in/*.xlsx")


def test_rare_format_is_read_by_tabulator(project):
    point = {"type": "Feature", "properties": {"name": "x"}, "geometry": {"type": "Point", "coordinates": [1, 2]}}
    project.write("t.geojson", json.dumps({"type": "FeatureCollection", "features": [point]}))
    assert project.collect_rows(step("load", from_="t.geojson"))[0]["name"] == "x"
    assert_error(project.run_failing(step("load", from_="t.geojson", format="parket")), "unknown-format", "'parquet'?")


def test_s3_glob_is_read_and_tracked(project):
    import boto3

    with run_s3_server() as variables:
        credentials = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing", "region_name": "us-east-1"}
        client = boto3.client("s3", endpoint_url=variables["AWS_ENDPOINT_URL"], **credentials)
        client.create_bucket(Bucket="lake")
        client.put_object(Bucket="lake", Key="in/1.csv", Body=b"a\n1\n")
        project.environment |= variables
        assert load_as_csv(project, "s3://lake/in/*.csv") == "a\n1\n"
        assert project.get_dirty_reasons() == {}
        for key in ("in/1.csv", "in/2.csv"):
            client.put_object(Bucket="lake", Key=key, Body=b"a\n2\n")
        assert project.get_dirty_reasons() == {"./p": ["s3://lake/in/*.csv changed", "s3://lake/in/1.csv changed"]}
        assert_error(project.run_failing(step("load", from_="s3://lake/x.csv")), "not-found", "s3://lake/x.csv")


def test_totals_row_is_data_and_its_notice_names_skip_rows(project):
    project.write("t.csv", "name,n\nTotalEnergies,1\nTotal,1\n\n")
    project.write_pipelines(p=[step("load", from_="t.csv"), dump()])
    advice = "line 3 as data, though it looks like a total: `skip_rows: [{type: regex, value: ' *Total *$'}]`"
    assert advice in project.run_command("run", "./p")
    rule = {"type": "regex", "value": " *Total *$"}
    assert "a total" not in project.run(step("load", from_="t.csv", skip_rows=[rule]), dump())
    assert project.read_output() == "name,n\nTotalEnergies,1\n"


def test_origin_field_omits_the_url_query(project, web):
    web.pages["/t.csv"] = ("a\n1\n", {})
    project.run(step("load", from_=f"{web.url}/t.csv?token=SECRET", origin_field="source"), dump())
    assert project.read_output() == f"a,source\n1,{web.url}/t.csv\n"
