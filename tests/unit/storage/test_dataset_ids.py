import pytest

from streamdag.model.datasets import DatasetId
from streamdag.storage.dataset_ids import identify_dataset


@pytest.mark.parametrize(
    ("location", "table", "expected"),
    [
        ("postgres://ann:p@ss@host:5432/shop?sslmode=require", "public.t", "postgresql://host/shop#t"),
        ("POSTGRESQL+psycopg://host/shop", "sales.t", "postgresql://host/shop#sales.t"),
        ("mysql+pymysql://ann:secret@host:3307/shop", "t", "mysql://host:3307/shop#t"),
        ("sqlite+pysqlite:///data.db?timeout=1", "main.t", "sqlite:///data.db#t"),
        ("https://ann:secret@host/a.zip?token=secret#t.csv", "", "https://host/a.zip#t.csv"),
        ("sqlite:///data.db", "MAIN.Örders", "sqlite:///data.db#Örders"),
        ("sqlite:///data.db", "ORDERS", "sqlite:///data.db#orders"),
        ("postgresql://HOST/shop", "Orders", "postgresql://host/shop#Orders"),
        ("postgresql://a:1/b?host=Host&port=5433&dbname=shop&password=x", "t", "postgresql://host:5433/shop#t"),
        ("postgresql:///shop?host=/run/pg/&port=5432", "t", "postgresql://%2Frun%2Fpg/shop#t"),
        ("postgresql://[::1]:5432/shop", "t", "postgresql://[::1]/shop#t"),
        ("postgresql://host/shop?options=-c%20search_path%3DSales,public", "t", "postgresql://host/shop#sales.t"),
        ("postgresql://host/shop?options=-csearch_path=sales", "public.t", "postgresql://host/shop#t"),
        ("mysql://host:3306/shop", "t", "mysql://host/shop#t"),
        ("out/datapackage.json", "", "out/datapackage.json"),
    ],
)
def test_id_has_no_credentials_and_no_defaults(location, table, expected):
    assert str(identify_dataset(location, table)) == expected


def test_paths_are_resolved_against_the_base_directory(tmp_path):
    (tmp_path / "link.db").symlink_to("data.db")
    expected = DatasetId(f"sqlite:///{tmp_path}/data.db", "t")
    assert identify_dataset("sqlite:///../link.db", "t", str(tmp_path / "specs")) == expected
    assert identify_dataset("./a.zip#t.csv", base_directory=str(tmp_path)) == DatasetId(f"{tmp_path}/a.zip#t.csv")
