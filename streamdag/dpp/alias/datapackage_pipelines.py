"""The alias outside a step: in a process that inherits a step's `sys.path`, or wherever `dpp-shim` is installed."""

import sys

from streamdag import dpp

dpp.install()
sys.modules[__name__] = dpp
