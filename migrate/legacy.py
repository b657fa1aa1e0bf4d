"""Keeps old pickles loadable: they name the tables of `load_lua` as `migrate.legacy.tables`."""

import sys

from migrate.compat import tables

sys.modules[f"{__name__}.tables"] = tables
