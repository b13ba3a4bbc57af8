import random

from streamdag.model.time_ranges import has_overlap, subtract_ranges
from streamdag.model.time_windows import Window


def test_ranges_agree_with_sets():
    generator = random.Random(1)

    def draw_windows(count):
        return [Window(start, start + generator.randint(1, 5)) for start in generator.choices(range(20), k=count)]

    def to_set(windows):
        return {time for window in windows for time in range(*window)}

    for count in range(200):
        added, removed = draw_windows(count % 6), draw_windows(count % 4)
        ranges = subtract_ranges(added, removed)
        assert to_set(ranges) == to_set(added) - to_set(removed)
        for window in draw_windows(5):
            assert has_overlap(ranges, window) == bool(to_set(ranges) & to_set([window]))
