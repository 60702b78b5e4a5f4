"""Writes the JSON that the proxy produces itself: logs, reports, alerts and the admin API.

Text from callers must have passed through `labels` first, since a lone surrogate is refused here.
"""

import orjson

# SQLAlchemy's column names are a subclass of `str`, which orjson takes as keys only when told to.
_OPTIONS = orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS


def dump_json(value: object, *, indent: bool = False) -> bytes:
    return orjson.dumps(value, option=_OPTIONS | (orjson.OPT_INDENT_2 if indent else 0))
