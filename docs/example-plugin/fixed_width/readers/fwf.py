from itertools import accumulate, pairwise

from streamdag.formats.grid import table_of_values


def read(source, request):
    spans = list(pairwise(accumulate(request.options["options"]["widths"], initial=0)))
    with open(source.path, encoding=request.options.get("encoding", "utf-8")) as file:
        yield table_of_values(source.name, ([line[start:end] for start, end in spans] for line in file), request)
