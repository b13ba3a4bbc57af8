sales:
  title: Books, and their sales in January
  pipeline:
    - run: update_package
      parameters: {name: bookshop, title: A month in a bookshop}
    - run: load
      parameters: {from: data/books.csv, name: books}
    - run: load                 # a title, semicolons, decimal commas and day-first dates
      parameters: {from: data/sales.csv, name: sales}
    - run: set_types
      parameters:
        resources: sales
        types:
          copies: {type: integer, constraints: {required: true, minimum: 1}}
          status: {type: string, constraints: {enum: [paid, cancelled]}}
    - run: filter
      parameters: {resources: sales, out: [{status: cancelled}]}
    - run: add_computed_field
      parameters:
        resources: sales
        fields: [{operation: multiply, target: total, source: [copies, price]}]
    - run: mark_bulk            # mark_bulk.py, beside this file
      parameters: {copies: 10}
    - run: set_keys
      parameters: {resources: books, primaryKey: [isbn]}
    - run: set_keys
      parameters:
        resources: sales
        primaryKey: [id]
        foreignKeys: [{fields: [isbn], reference: {resource: books, fields: [isbn]}}]
    - run: printer
      parameters: {resources: sales}
    - run: dump_to_path
      parameters: {out-path: out}

bulk-orders:
  title: The large sales. It runs after ./sales, and again only if that output changes
  pipeline:
    - run: load_resource
      parameters: {url: "dependency://sales", resource: sales}
    - run: filter
      parameters: {in: [{bulk: true}]}
    - run: dump_to_path
      parameters: {out-path: out/bulk}
