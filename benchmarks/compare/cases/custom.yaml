process:
  pipeline:
    - &sales {load: {from: sales.csv}}
    - &typed {set_types: {types: {id|units: {type: integer}, price: {type: number}, day: {type: date}}}}
    - steps.add_total: {rate: "1.25"}
    - &dump {dump_to_path: {out-path: out}}
rows-after-load:
  pipeline: [*sales, steps.record_rows: {}]
rows-after-set-types:
  pipeline: [*sales, *typed, steps.record_rows: {}]
rows-of-workbook:
  pipeline: [load: {from: book.xlsx, sheet: 2}, load: {from: book.xlsx, name: dates, sheet: 3}, steps.record_rows: {}]
rows-of-stream:
  pipeline: [add_resource: {name: sales, url: sales.csv}, stream_remote_resources: {}, steps.record_rows: {}]
text-after-load:
  pipeline: [*sales, steps.clean_text: {}, *dump]
scraper:
  pipeline: [steps.scrape: {}, *dump]
scraper-old-dump:
  differs: a key that a row lacks is null in JSON
  pipeline: [steps.scrape: {}, dump.to_path: {out-path: out/csv}, dump.to_path: {out-path: out/json, format: json}]
scraper-then-standard-steps:
  pipeline:
    - steps.scrape:
    - filter: {out: [page: 2]}
    - sort: {sort-by: "{page}", reverse: true}
    - add_computed_field: {fields: [{operation: format, target: label, with: "{slug}:{score}"}]}
    - *dump
lookup:
  pipeline: [load: {from: regions.csv}, *sales, steps.label_regions: {}, *dump]
dumper-subclass:
  differs: the hash is the file's own
  pipeline: [*sales, *typed, steps.dump_with_index: {out-path: out}]
loader-subclass:
  pipeline: [steps.load_newest: {url: archive/datapackage.json, resource: ".*"}, *dump]
processor-cache:
  pipeline: [*sales, *typed, {run: steps.add_total, parameters: {rate: "2"}, cache: true}, *dump]
code:
  pipeline:
    - *sales
    - run: shout
      code: |
        from datapackage_pipelines.wrapper import process

        def process_row(row, index, *_):
            if index % 2 == 0:
                return dict(row, customer=row["customer"].upper())

        process(process_row=process_row)
    - *dump
flow:
  pipeline: [*sales, *typed, {flow: discount_flow, parameters: {percent: 10}}, *dump]
flow-source:
  pipeline: [flow: source_flow, *dump]
flow-in-step:
  pipeline: [*sales, steps.spew_a_flow: {}, *dump]
standard-flows:
  pipeline: [steps.chain_standard_flows: {from: sales.csv}]
dumper-rows-processor:
  pipeline: [*sales, *typed, steps.dump_first_rows: {out-path: out}]
extension-keys:
  pipeline: [*sales, set_types: {types: {id: {type: integer, "es:title": true, "es:itemType": string}}}, *dump]
plugin:
  files: [site, shop.source-spec.yaml, sales.csv]
runner:
  files: [dpp-runners.yaml]
  pipeline:
    - *sales
    - run: stamp
      runner: staging
      code: |
        import os
        from datapackage_pipelines.wrapper import process

        process(process_row=lambda row, *_: dict(row, note=os.environ["STAGE"]))
    - *dump
