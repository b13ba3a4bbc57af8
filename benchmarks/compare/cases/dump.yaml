json:
  pipeline:
    - &sales {load: {from: sales.csv}}
    - dump_to_path: {out-path: out/plain, format: json}
    - &typed {set_types: {types: {id|units: {type: integer}, price: {type: number}, day: {type: date}}}}
    - dump_to_path: {out-path: out/typed, format: json}
    - dump.to_path: {out-path: out/old, format: json}
old-after-load:
  pipeline: [load: {from: regions.csv}, load: {from: book.xlsx, sheet: Dates}, dump.to_path: {out-path: out}]
old-uncast:
  pipeline:
    - load: {from: visits.csv}
    - dump.to_path: {out-path: out/csv}
    - dump.to_zip: {out-file: out/csv.zip}
    - steps.record_rows:
old-uncast-json:
  pipeline: [load: {from: visits.csv}, dump.to_path: {out-path: out, format: json}]
old-missing-values:
  pipeline: [load: {from: visits.csv, override_schema: {missingValues: ["", "n/a"]}}, dump.to_path: {out-path: out}]
old-absent-keys:
  pipeline: [steps.scrape: {}, dump.to_zip: {out-file: out/csv.zip}, steps.record_rows: {}]
every-type:
  pipeline:
    - &kinds {load: {from: kinds.csv, infer_strategy: strings}}
    - &every-type
      set_types:
        types:
          year: {type: year}
          month: {type: yearmonth}
          at: {type: datetime, format: "%Y-%m-%d %H:%M:%S"}
          clock: {type: time}
          span: {type: duration}
          flag: {type: boolean}
          tags: {type: array}
          extra: {type: object}
          point: {type: geopoint}
    - dump_to_path: {out-path: out/csv}
    - dump_to_path: {out-path: out/json, format: json}
every-type-old:
  pipeline: [*kinds, *every-type, dump.to_path: {out-path: out/csv}, dump.to_path: {out-path: out/json, format: json}]
counters:
  pipeline:
    - *sales
    - *typed
    - dump_to_path: {out-path: out/new, counters: &counters {resource-rowcount: stats.rows, datapackage-bytes: null}}
    - dump.to_path: {out-path: out/old, counters: *counters, pretty-descriptor: true}
hash-in-path:
  differs: the file goes where the descriptor says
  pipeline: [*sales, *typed, dump_to_path: {out-path: out, add_filehash_to_path: true}]
hash-in-path-old:
  differs: the hash is the file's own
  pipeline: [*sales, *typed, dump.to_path: {out-path: out, add-filehash-to-path: true}]
hash-in-path-dashes:
  differs: "`add-filehash-to-path` works on `dump_to_path`"
  pipeline: [*sales, dump_to_path: {out-path: out, add-filehash-to-path: true}]
format-by-extension:
  pipeline:
    - *sales
    - *typed
    - duplicate: {source: sales, target-name: copy, target-path: copy.json}
    - dump_to_path: {out-path: out/new, force_format: false}
    - dump.to_path: {out-path: out/old, force-format: false}
non-tabular:
  pipeline:
    - *sales
    - *typed
    - add_resource: {name: readme, url: notes.txt, path: docs/readme.txt}
    - dump.to_path: {out-path: out/with, handle-non-tabular: true}
    - dump.to_path: {out-path: out/without}
    - dump.to_zip: {out-file: out/with.zip, handle-non-tabular: true}
file-formatters:
  pipeline:
    - *sales
    - *typed
    - dump.to_path: {out-path: out, format: psv, file-formatters: {psv: formats.Piped}}
  files: [site]
xlsx:
  differs: numbers stay numbers
  pipeline: [*sales, *typed, dump_to_path: {out-path: out, format: excel}]
zip:
  pipeline:
    - *sales
    - load: {from: archive/datapackage.json}
    - dump_to_zip: {out-file: out/csv.zip}
    - dump_to_zip: {out-file: out/json.zip, format: json}
zip-old:
  pipeline:
    - load: {from: archive/datapackage.json}
    - dump.to_zip: {out-file: out/csv.zip}
    - dump.to_zip: {out-file: out/json.zip, format: json}
sql:
  pipeline: [*sales, dump_to_sql: {engine: &engine "sqlite:///out/data.db", tables: {orders: {resource-name: sales}}}]
sql-old:
  environment: {DPP_DB_ENGINE: *engine}
  pipeline:
    - load: {from: archive/datapackage.json}
    - dump.to_sql: {tables: {old: {resource-name: spend-2019, indexes: [[payee]]}, new: {resource-name: spend-2020}}}
sql-json-cells:
  differs: a column with a null has its type, and JSON cells are UTF-8
  pipeline:
    - load: {from: people.json}
    - set_types: {types: {home: {type: object}}}
    - load: {from: book.xlsx, sheet: Dates}
    - set_types: {resources: book, types: {day|moment: {type: datetime}, opens: {type: time}, public: {type: boolean}}}
    - dump_to_sql: {engine: *engine, tables: {people: {resource-name: people}, events: {resource-name: book}}}
sql-rewrite-and-append:
  upstream:
    - *sales
    - duplicate: {source: sales, target-name: copy, target-path: copy.csv}
    - dump_to_sql: {engine: *engine, tables: {a: {resource-name: sales}, b: {resource-name: copy}}}
  pipeline:
    - *sales
    - filter: {in: [region: south]}
    - duplicate: {source: sales, target-name: copy, target-path: copy.csv}
    - dump_to_sql:
        engine: *engine
        tables: {a: {resource-name: sales, mode: rewrite}, b: {resource-name: copy, mode: append}}
sql-update:
  upstream:
    - load: {from: sales.csv, limit_rows: 3}
    - find_replace: {fields: [{name: customer, patterns: [{find: .+, replace: unknown}]}]}
    - dump_to_sql: {engine: *engine, tables: {orders: {resource-name: sales}}}
  pipeline:
    - *sales
    - *typed
    - dump_to_sql: {engine: *engine, tables: {orders: {resource-name: sales, mode: update, update_keys: [id]}}}
sql-updated-column:
  upstream:
    - load: {from: archive/datapackage.json, resources: [spend-2019], limit_rows: 1}
    - dump_to_sql: {engine: *engine, tables: {spend: {resource-name: spend-2019}}}
  pipeline:
    - load: {from: archive/datapackage.json, resources: [spend-2019]}
    - dump_to_sql:
        engine: *engine
        tables: {spend: {resource-name: spend-2019, mode: update}}
        updated_column: seen
        updated_id_column: seen_id
    - steps.record_rows:
