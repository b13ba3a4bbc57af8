# Hourly totals go into a table, and each day is summed up once all its hours are there.
# The meter ran for a day and two hours, so the second day stays blocked.
hourly:
  windows: {cron: "@hourly", begin: 2024-01-01, end: 2024-01-02T02:00}
  pipeline:
    - run: load
      parameters: {from: readings.csv}
    - run: sql
      parameters:
        name: hours
        query: >
          select "at"::date as day, hour("at") as hour, sensor, sum(litres) as litres from readings
          where "at" >= '${window.since}' and "at" < '${window.until}' group by all order by all
    - run: dump_to_sql
      parameters:
        engine: sqlite:///out/meter.db
        tables: {hours: {resource-name: hours}}

daily:
  windows: {cron: "@daily", begin: 2024-01-01, end: 2024-01-03}
  dependencies:
    - {pipeline: ./hourly, contract: encapsulate}
  pipeline:
    - run: load
      parameters:
        from: sqlite:///out/meter.db
        name: day
        query: >
          select sensor, sum(litres) as litres from hours
          where day = substr('${window.since}', 1, 10) group by sensor order by sensor
    - run: dump_to_path
      parameters: {out-path: "out/days/${window.since}"}
