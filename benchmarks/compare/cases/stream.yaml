csv:
  pipeline:
    - add_metadata: {name: takings, title: Café}
    - add_resource: {name: sales, url: sales.csv}
    - &stream {stream_remote_resources: {}}
    - &dump {dump.to_path: {out-path: out}}
constants:
  pipeline:
    - add_resource: {name: areas, url: regions.csv, path: tables/areas.csv, constants: {year: "2020", rank: 3}}
    - add_resource: {name: twins, url: twins.csv}
    - *stream
    - *dump
schema:
  pipeline:
    - add_resource:
        name: areas
        url: regions.csv
        schema:
          fields:
            - {name: code, type: string}
            - {name: label, type: string}
            - {name: manager, type: string}
            - {name: target, type: number}
    - *stream
    - *dump
skip-rows:
  pipeline:
    # The sheet has a second header row, which streamdag reads as data only with `headers`.
    - add_resource: {name: counted, url: book.xlsx, sheet: Report, skip_rows: 1, headers: 1, fill_merged_cells: true}
    - add_resource: {name: marked, url: messy.csv, skip_rows: [1, "#"], delimiter: ";", encoding: utf-8}
    - *stream
    - *dump
short-row:
  differs: a short row with whole rows after it is padded
  pipeline: [add_resource: {name: ledger, url: messy.csv, skip_rows: 2, delimiter: ";", encoding: utf-8}, *stream, *dump]
text-and-footer:
  pipeline:
    - add_resource: {name: notes, url: notes.txt, format: txt}
    - add_resource: {name: cities, url: footed.csv, encoding: utf-8}
    - *stream
    - *dump
limit-rows:
  environment: {SOURCE: windows.csv}
  pipeline:
    - add_resource: {name: few, url: "env://SOURCE", encoding: cp1252}
    - add_resource: {name: all, url: gzipped.csv.gz}
    - stream_remote_resources: {resources: [few], limit-rows: 3}
    - stream_remote_resources: {resources: "a.*", ignore-missing: true}
    - *dump
xlsx:
  pipeline:
    - add_resource: {name: amounts, url: book.xlsx, sheet: 2}
    - add_resource: {name: dates, url: book.xlsx, sheet: Dates}
    - add_resource: {name: report, url: book.xlsx, sheet: 4, headers: [2, 3], fill_merged_cells: true}
    - add_resource: {name: years, url: book.xlsx, sheet: 5}
    - *stream
    - *dump
xls:
  differs: a time of day has no date
  pipeline:
    - add_resource: {name: amounts, url: book.xls, sheet: 2}
    - add_resource: {name: dates, url: book.xls, sheet: 3}
    - *stream
    - *dump
json:
  pipeline: [add_resource: {name: people, url: people.json}, *stream, *dump]
typed:
  pipeline:
    - add_resource: {name: sales, url: sales.csv}
    - *stream
    - filter: {out: [id: "2"]}
    - set_types: {types: {units: {type: integer}, price: {type: number}, day: {type: date}}}
    - *dump
