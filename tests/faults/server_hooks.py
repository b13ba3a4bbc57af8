"""Functions that the fork server calls at start-up. Its imports spare each trial the time to import them."""
# ruff: noqa: F401

import os
from functools import wraps

from faults.interposer import DEPTH_VARIABLE, PHASE_VARIABLE, PUBLISHING

from streamdag.publish.publisher import Publisher


def import_common_modules():
    import encodings.idna

    import cronsim

    from streamdag.dpp import wrapper
    from streamdag.state import redis_store
    from streamdag.state.stores import redis


def import_delta_modules():
    import multiprocessing.connection

    import pyarrow.compute

    from streamdag.connectors.lakehouse import loading


def import_iceberg_modules():
    import_delta_modules()
    from streamdag.connectors.lakehouse import iceberg


def install_call_labels():
    """Keep the phase and the process depth, which interposer.c reports with each call, in environment variables."""
    original_publish = Publisher.publish

    @wraps(original_publish)
    def publish(*arguments, **options):
        os.environ[PHASE_VARIABLE] = PUBLISHING
        return original_publish(*arguments, **options)

    def increment_depth():
        if DEPTH_VARIABLE in os.environ:
            os.environ[DEPTH_VARIABLE] += "."

    Publisher.publish = publish
    os.register_at_fork(after_in_child=increment_depth)
