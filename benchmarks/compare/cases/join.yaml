lookup:
  pipeline:
    - &regions {load: {from: regions.csv}}
    - &sales {load: {from: sales.csv}}
    - join:
        source: {name: regions, key: [code], delete: true}
        target: {name: sales, key: [region]}
        fields: {target: {}, label: null, boss: {name: manager}}
    - &dump {dump_to_path: {out-path: out}}
not-full:
  pipeline:
    - *regions
    - *sales
    - join:
        source: &source {name: regions, key: [code]}
        target: &target {name: sales, key: [region]}
        fields: {label: null}
        full: false
    - *dump
inner:
  pipeline: [*regions, *sales, join: {source: *source, target: *target, fields: {target: null}, mode: inner}, *dump]
full-outer:
  pipeline: [*regions, *sales, join: {source: *source, target: *target, fields: {label: null}, mode: full-outer}, *dump]
star:
  pipeline: [*regions, *sales, join: {source: *source, target: *target, fields: {"*": {}, title: {name: label}}}, *dump]
existing-field:
  pipeline: [*regions, *sales, join: {source: *source, target: *target, fields: {note: {name: label}}}, *dump]
row-numbers:
  pipeline:
    - *regions
    - *sales
    - join: {source: {name: regions, key: ["#"]}, target: {name: sales, key: "{#}"}, fields: {label: null}}
    - *dump
format-keys:
  pipeline:
    - *regions
    - *sales
    - join:
        source: {name: regions, key: "{code[0]}:x", delete: true}
        target: {name: sales, key: "{region:.1}:x"}
        fields: {label: null}
        full: true
    - *dump
aggregates:
  pipeline:
    - *sales
    - &typed {set_types: {types: {id|units: {type: integer}, price: {type: number}, day: {type: date}}}}
    - *regions
    - join:
        source: {name: sales, key: [region], delete: true}
        target: {name: regions, key: [code]}
        fields:
          units: {aggregate: sum}
          total: {name: price, aggregate: sum}
          mean: {name: price, aggregate: avg}
          latest: {name: day, aggregate: max}
          lowest: {name: price, aggregate: min}
          first: {name: customer, aggregate: first}
          last: {name: day, aggregate: last}
          any: {name: note, aggregate: any}
          orders: {aggregate: count}
    - *dump
group-by:
  pipeline:
    - *sales
    - *typed
    - join:
        source: &by-region {name: sales, key: [region], delete: true}
        target: &groups {name: sales, key: null}
        fields:
          region: null
          price: {aggregate: sum}
          middle: {name: price, aggregate: median}
          names: {name: customer, aggregate: sum}
          top: {name: customer, aggregate: max}
    - *dump
group-by-count-field:
  pipeline:
    - *sales
    - *typed
    - join: {source: *by-region, target: *groups, fields: {region: null, dated: {name: day, aggregate: count}}}
    - *dump
group-by-collections:
  differs: an empty cell is no value to an aggregate
  pipeline:
    - *sales
    - *typed
    - join:
        source: *by-region
        target: *groups
        fields:
          regions: {name: region, aggregate: set}
          ids: {name: id, aggregate: array}
          notes: {name: note, aggregate: array}
          customers: {name: customer, aggregate: counters}
    - *dump
group-by-untyped:
  pipeline:
    - *sales
    - join:
        source: {name: sales, key: [customer, region], delete: true}
        target: *groups
        fields: {customer: null, region: null, orders: {aggregate: count}, price: {aggregate: first}}
    - *dump
group-by-number:
  pipeline:
    - *sales
    - *typed
    - join: {source: {name: sales, key: [units], delete: true}, target: *groups, fields: {"*": {aggregate: last}}}
    - *dump
group-by-null:
  pipeline:
    - *sales
    - *typed
    - join:
        source: {name: sales, key: "{day}", delete: true}
        target: *groups
        fields: {day: null, units: {aggregate: sum}}
    - *dump
untyped-sum:
  differs: an aggregate straight after `load` is on the declared type
  pipeline: [*sales, join: {source: *by-region, target: *groups, fields: {price: {aggregate: max}, id: {aggregate: sum}}}, *dump]
