set-types:
  pipeline:
    - &sales {load: {from: sales.csv}}
    - &typed {set_types: {resources: sales, types: {id|units: {type: integer}, price: {type: number}, day: {type: date}}}}
    - &dump {dump_to_path: {out-path: out}}
set-types-formats:
  pipeline:
    - load: {from: messy.csv, delimiter: ";", headers: 1, skip_rows: [1, "#"], infer_strategy: strings, encoding: utf-8}
    - find_replace: {fields: [{name: Amount, patterns: [{find: n/a, replace: ""}]}]}
    - set_types:
        types:
          Amount: {type: number, groupChar: ., decimalChar: ","}
          Paid: {type: boolean, trueValues: ["yes"], falseValues: ["no"]}
          When: {type: date, format: "%d/%m/%Y"}
          Share: {type: number, bareNumber: false}
          Period: null
    - *dump
set-types-changed:
  pipeline:
    - *sales
    - set_types: {regex: false, types: {id: {type: string}, units: {type: number}, day: {type: date, format: any}}}
    - *dump
set-types-bare:
  pipeline: [*sales, set_types: {}, printer: {num_rows: 2, last_rows: 1, fields: [id]}, *dump]
filter-text:
  pipeline:
    - *sales
    - filter: {in: [region: north, region: east]}
    - filter: {out: [customer: Zoë Müller]}
    - *dump
filter-typed:
  pipeline: [*sales, *typed, filter: {resources: [sales], in: [units: 10, units: -2, day: null, price: 100]}, *dump]
filter-in-and-out:
  pipeline: [*sales, filter: {in: [{region: east, customer: José Peña}], out: [region: south]}, *dump]
filter-quoted-number:
  pipeline: [*sales, filter: {in: [units: "10", day: "2020-01-31"]}, *dump]
filter-empty-cell:
  pipeline: [*sales, filter: {out: [note: ""]}, *dump]
filter-everything:
  pipeline: [*sales, filter: {in: [region: nowhere]}, *dump]
# dpp fails on a sort that does not give `reverse`.
sort-text:
  pipeline: [*sales, sort: {sort-by: "{customer}", reverse: false}, *dump]
sort-typed:
  pipeline: [*sales, *typed, sort: {resources: sales, sort-by: "{price}", reverse: true}, *dump]
sort-two-keys:
  pipeline: [*sales, *typed, sort: {sort-by: "{region}:{units}", reverse: false}, *dump]
sort-format:
  pipeline: [*sales, *typed, sort: {sort-by: "{region:>8}{id:03d}", reverse: true}, *dump]
sort-untyped-numbers:
  differs: a sort straight after `load` is on the declared type
  pipeline: [*sales, sort: {sort-by: "{units}", reverse: false}, *dump]
deduplicate:
  pipeline:
    - load: {from: sales.csv, override_schema: {primaryKey: [region, customer]}}
    - deduplicate: {resources: sales}
    - *dump
duplicate:
  pipeline:
    - *sales
    - &regions {load: {from: regions.csv}}
    - duplicate: {source: sales, target-name: copy, target-path: data/copy.csv}
    - duplicate: {source: sales, target-name: last, target-path: last.csv, duplicate_to_end: true}
    - filter: {resources: copy, in: [region: south]}
    - *dump
duplicate-defaults:
  pipeline: [*sales, *typed, duplicate: {}, *dump]
concatenate:
  pipeline:
    - load: {from: archive/datapackage.json}
    - *regions
    - concatenate:
        sources: spend-20[0-9]{2}
        target: {name: spend, path: data/spend.csv}
        fields: {amount: [total], id: [], payee: [supplier], day: null, unknown: []}
    - *dump
concatenate-defaults:
  pipeline: [*sales, *regions, concatenate: {fields: {region: [code], who: [customer, manager], value: [price, target]}}, *dump]
concatenate-workbook:
  pipeline:
    - load: {from: book.xlsx, name: staff}
    - load: {from: book.xlsx, name: amounts, sheet: 2}
    - concatenate: {sources: [staff, amounts], target: {name: all}, fields: {name: [item], mixed: [], grade: []}}
    - *dump
unpivot:
  pipeline:
    - &wide {load: {from: wide.csv}}
    - unpivot:
        resources: wide
        unpivot:
          - {name: 2020 in, keys: {year: 2020, way: In}}
          - {name: 2019 out, keys: {year: 2019, way: Out}}
        extraKeyFields: [{name: year, type: integer}, {name: way, type: string}]
        extraValueField: {name: amount, type: number}
    - *dump
unpivot-pattern:
  pipeline:
    - *wide
    - &amounts {set_types: {types: {"20.*": {type: number}}}}
    - unpivot:
        unpivot: [{name: '([0-9]{4}) (\w+)', keys: {year: '\1', way: '\2'}}]
        extraKeyFields: [{name: year, type: year}, {name: way, type: string}]
        extraValueField: {name: amount, type: number}
    - *dump
find-replace:
  pipeline:
    - *sales
    - find_replace:
        resources: sales
        fields:
          - {name: customer, patterns: [{find: '(\w+) (\w+)', replace: '\2, \1'}, {find: "[éë]", replace: e}]}
          - {name: note, patterns: [{find: '\s+', replace: _}]}
          - {name: price, patterns: [{find: ^-, replace: ""}]}
    - *dump
find-replace-typed:
  pipeline:
    - *sales
    - *typed
    - find_replace: {fields: [{name: units, patterns: [{find: "^1$", replace: "100"}]}]}
    - *dump
computed-text:
  pipeline:
    - *sales
    - add_computed_field:
        fields:
          - {operation: constant, target: status, with: payé}
          - {operation: constant, target: year, with: 2020}
          - {operation: format, target: label, with: "{customer} ({region}) {price}"}
          - {operation: join, target: key, source: [region, id], with: "-"}
    - *dump
computed-text-empty-cells:
  pipeline:
    - *sales
    - add_computed_field:
        fields:
          - {operation: format, target: label, with: "{id}: {note} ({day})"}
          - {operation: join, target: key, source: [region, note], with: "|"}
    - *dump
computed-typed:
  pipeline:
    - *sales
    - *typed
    - add_computed_field:
        resources: sales
        fields:
          - {operation: multiply, target: total, source: [units, price]}
          - {operation: sum, target: whole, source: [id, units]}
          - {operation: max, target: most, source: [units, price]}
          - {operation: format, target: label, with: "{id:04d} {total:,.2f} {day} ({note})"}
          - {operation: join, target: key, source: [id, day, price], with: /}
    - *dump
computed-nulls:
  pipeline:
    - *wide
    - *amounts
    - add_computed_field:
        fields:
          - {operation: sum, target: sum, source: &columns [2019 in, 2019 out, 2020 in, 2020 out]}
          - {operation: avg, target: avg, source: *columns}
          - {operation: min, target: min, source: *columns}
          - {operation: max, target: max, source: *columns}
          - {operation: multiply, target: product, source: *columns}
    - *dump
computed-average:
  differs: "`avg` of integers is a decimal"
  pipeline: [*sales, *typed, add_computed_field: {fields: [{operation: avg, target: mean, source: [id, units]}]}, *dump]
delete-fields:
  pipeline:
    - *sales
    - *wide
    - delete_fields: {resources: wide, fields: ["2019.*"]}
    - delete_fields: {resources: [sales], fields: [note, id], regex: false}
    - *dump
metadata:
  pipeline:
    - update_package: {name: takings, title: Café, licenses: [{name: CC0-1.0}]}
    - *sales
    - *regions
    - update_resource: {resources: [sales], metadata: {name: orders, path: data/orders.csv}}
    - update_resource: {resources: -1, metadata: {path: areas.txt, title: Areas}}
    - *dump
