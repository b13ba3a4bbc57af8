# In the second delivery, the column c is missing.
#
#   streamdag run ./stage
#   streamdag run ./stage --var delivery=second    # is rejected
#   streamdag diff ./stage
#   streamdag accept ./stage
#   streamdag rollback ./stage
stage:
  vars: {delivery: first}
  pipeline:
    - run: load
      parameters: {from: "${var.delivery}/dfa.csv"}
    - run: load
      parameters: {from: dfb.csv}
    - run: sql
      parameters: {name: task_1_out, query: "select 1 as x, 2 as y"}
    - run: sql
      parameters: {name: task_2_out, query: "select x * 5 as x5, a from task_1_out left join dfb using (x)"}
    - run: dump_to_path
      parameters: {out-path: out}
  checks:
    - run: column_diffs
    - no_removed_fields: {}
    - row_count: {max_drop: 10%}
