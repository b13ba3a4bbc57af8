# Any Debian image with python3.15 and its headers on the PATH.
ARG BASE=python:3.15-slim

FROM ${BASE} AS base
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates tini tzdata \
 && rm -rf /var/lib/apt/lists/*

FROM base AS build
# pyiceberg has no wheel for Python 3.15, and compiles its Avro decoder.
RUN apt-get update && apt-get install --yes --no-install-recommends binutils gcc libc6-dev
COPY requirements-dev.txt pyproject.toml README.md LICENSE /source/
COPY streamdag /source/streamdag
COPY processors /source/processors
RUN python3.15 -m venv /opt/streamdag \
 && /opt/streamdag/bin/pip install --no-cache-dir --constraint /source/requirements-dev.txt '/source[all]' \
 && cd /opt/streamdag/lib/python3*/site-packages \
 && rm -rf pyarrow/include pyarrow/tests pyarrow/*flight* numpy/*/tests \
 && strip --strip-unneeded _polars_runtime*/*.so zstandard/*.so

FROM base
COPY --from=build /opt/streamdag /opt/streamdag
COPY docker/entrypoint docker/healthcheck /usr/local/bin/
ENV PATH=/opt/streamdag/bin:$PATH \
    LANG=C.UTF-8 \
    HOME=/tmp \
    STREAMDAG_HOST=0.0.0.0 \
    STREAMDAG_HEARTBEATS=/tmp \
    STREAMDAG_HOOK_WAIT=5
RUN install --directory --owner 1000 --group 1000 /pipelines
WORKDIR /pipelines
EXPOSE 5000
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["healthcheck"]
ENTRYPOINT ["entrypoint"]
