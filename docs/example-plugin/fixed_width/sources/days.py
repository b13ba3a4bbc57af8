"""A calendar as a source: `days://2024-2025` has a row for each day of those years, and a partition for each year."""

import calendar
import re
from datetime import date, timedelta

from streamdag import StreamdagError
from streamdag.connectors import source
lazy from streamdag.formats.table import Records


class Source(source.Source):
    def list_partitions(self):
        if not (years := re.fullmatch(r"days://(\d{4})-(\d{4})", self.location)):
            raise StreamdagError(f"{self.name} must name a range of years, such as days://2024-2025.")
        return [str(year) for year in range(int(years[1]), int(years[2]) + 1)]

    def get_fingerprint(self, partition):
        return "constant"  # the days of a year never change

    def read_table(self, partition, request):
        year = int(partition)
        days = (date(year, 1, 1) + timedelta(days=offset) for offset in range(365 + calendar.isleap(year)))
        return Records(self.name, ({"day": day.isoformat(), "weekday": day.isoweekday()} for day in days), request)
