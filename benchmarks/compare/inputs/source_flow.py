from datetime import date

from dataflows import Flow, update_resource


def flow(*_):
    rows = ({"n": n, "half": n / 2, "day": date(2020, n, 1), "name": "é" * (n - 1)} for n in range(1, 5))
    return Flow(rows, update_resource(-1, name="months", path="months.csv", **{"dpp:streaming": True}))
