csv:
  pipeline:
    - &sales {load: {from: sales.csv}}
    - &dump {dump_to_path: {out-path: out}}
csv-strategies:
  pipeline:
    - load: {from: sales.csv, name: strings, infer_strategy: strings, cast_strategy: strings}
    - load: {from: sales.csv, name: cast, infer_strategy: full, cast_strategy: schema}
    - load: {from: sales.csv, name: validated, validate: true}
    - load: {from: sales.csv, name: python, infer_strategy: pytypes, cast_strategy: nothing}
    - *dump
csv-headers:
  pipeline:
    - load: {from: regions.csv, name: named, headers: [a, b, c, d], skip_rows: [1]}
    - load: {from: twins.csv, deduplicate_headers: true}
    - load: {from: wide.csv, limit_rows: 2}
    - *dump
csv-preamble:
  pipeline:
    - load: {from: messy.csv, delimiter: ";", headers: 1, skip_rows: [1, "#"], infer_strategy: strings, encoding: utf-8}
    - load: {from: footed.csv, skip_rows: ["", Source]}
    - *dump
csv-encodings:
  pipeline: [load: {from: windows.csv, encoding: cp1252}, load: {from: marked.csv}, *dump]
csv-unstripped:
  differs: spaces around a string are kept
  pipeline: [load: {from: sales.csv, strip: false}, *dump]
csv-overrides:
  pipeline:
    - load:
        from: sales.csv
        override_fields: {id: {type: string}, units: {type: number}}
        override_schema: {missingValues: ["", first order]}
        cast_strategy: schema
    - *dump
csv-leading-zeros:
  differs: "`01234` keeps its zero"
  pipeline: [load: {from: postcodes.csv}, *dump]
tsv:
  pipeline: [load: {from: tabbed.tsv, format: csv, delimiter: "\t", encoding: utf-8}, *dump]
from-environment:
  environment: {SOURCE: regions.csv}
  pipeline: [load: {from: "env://SOURCE", name: areas}, *dump]
compressed:
  pipeline: [load: {from: gzipped.csv.gz, name: one}, load: {from: zipped.csv.zip, name: two}, *dump]
compressed-unnamed:
  pipeline: [load: {from: gzipped.csv.gz}, *dump]
json:
  differs: a column with a null has its type
  pipeline: [load: {from: people.json}, load: {from: wrapped.json, property: result.rows}, *dump]
jsonl:
  pipeline: [load: {from: events.jsonl, format: ndjson}, *dump]
xlsx-sheets:
  pipeline:
    - load: {from: book.xlsx}
    - load: {from: book.xlsx, name: by-name, sheet: Years, format: xlsx}
    - *dump
xlsx-numbers:
  pipeline: [load: {from: book.xlsx, sheet: 2}, *dump]
xlsx-dates:
  pipeline: [load: {from: book.xlsx, sheet: Dates}, *dump]
xlsx-dates-no-blanks:
  pipeline: [load: {from: book.xlsx, sheet: Dates, skip_rows: [3, 4]}, *dump]
xlsx-force-strings:
  pipeline:
    - load: {from: book.xlsx, name: amounts, sheet: 2, force_strings: true}
    - load: {from: book.xlsx, name: dates, sheet: 3, force_strings: true, infer_strategy: strings}
    - *dump
xlsx-strategies:
  pipeline:
    - load: {from: book.xlsx, name: amounts, sheet: 2, infer_strategy: strings, cast_strategy: strings}
    - load: {from: book.xlsx, name: dates, sheet: 3, infer_strategy: pytypes}
    - *dump
xlsx-merged:
  pipeline:
    - load:
        from: book.xlsx
        sheet: Report
        headers: [2, 3]
        fill_merged_cells: true
        multiline_headers_joiner: " / "
        skip_rows: [Source]
    - *dump
xlsx-header-rows:
  pipeline:
    - load: {from: book.xlsx, name: two, sheet: Report, headers: [2, 3], deduplicate_headers: true, skip_rows: [-1]}
    - load: {from: book.xlsx, name: named, sheet: Report, headers: [r, t, a, b, c, d], skip_rows: [1, 2, 3]}
    - *dump
xlsx-typed:
  pipeline:
    - load: {from: book.xlsx, sheet: Amounts}
    - set_types: {types: {mixed|fraction: {type: number}, code: null}}
    - *dump
xls:
  pipeline: [load: {from: book.xls}, load: {from: book.xls, name: amounts, sheet: Amounts}, *dump]
xls-dates:
  differs: a time of day has no date
  pipeline: [load: {from: book.xls, sheet: 3}, *dump]
xls-merged:
  differs: a header is stripped
  pipeline:
    - load: {from: book.xls, sheet: Report, headers: [2, 3], fill_merged_cells: true, force_strings: true}
    - *dump
package:
  pipeline: [load: {from: archive/datapackage.json}, *dump]
package-resources:
  pipeline:
    - load: {from: archive/datapackage.json, resources: [spend-2020]}
    - load: {from: archive/datapackage.json, resources: ".*-2019", limit_rows: 2}
    - *dump
resource:
  pipeline:
    - load_metadata: {url: archive/datapackage.json}
    - load_resource: {url: archive/datapackage.json, resource: 1}
    - load_resource: {url: archive/datapackage.json, resource: spend-2019, limit-rows: 2, log-progress-rows: 1}
    - dump.to_path: {out-path: out}
resource-renamed:
  pipeline:
    - load_resource: {url: archive/datapackage.json, resources: {spend-2019: {name: old, path: old.csv}}}
    - load_resource: {url: absent/datapackage.json, resource: any, required: false}
    - load_resource: {url: archive/datapackage.json, resource: "spend-.*"}
    - *dump
resource-unstreamed:
  pipeline:
    - load_resource: {url: archive/datapackage.json, resource: [spend-2019], stream: false}
    - stream_remote_resources:
    - dump.to_path: {out-path: out}
resource-of-dependency:
  upstream: [*sales, dump_to_path: {out-path: out/first}]
  pipeline:
    - load_resource: {url: "dependency://./upstream", resource: sales}
    - dump_to_path: {out-path: out/second}
