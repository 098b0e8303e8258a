"""The formats that E2B adds to Jupyter's. It imports no library that the user's code has not."""

import base64
import contextlib
import json
import sys
import warnings
from typing import Any

from IPython.core.formatters import DisplayFormatter

MAX_CELLS = 100_000


class Formatter(DisplayFormatter):  # type: ignore[misc]
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[dict[str, Any], Any]:
        formats, metadata = super().format(obj, include, exclude)
        if formats:
            # These are extras: a value that cannot have one is still shown, and without complaint.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _add_extras(obj, formats)
        return formats, metadata


def plain(value: Any) -> object:
    """For what JSON has no type."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if _is_a(value, "pandas.api.typing", "NaTType") or _is_a(value, "pandas.api.typing", "NAType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if _is_a(value, "numpy", "ndarray") or _is_a(value, "numpy", "generic"):
        converted = value.tolist()
        return converted if type(converted) is not type(value) else float(value)
    return str(value)


def _add_extras(value: Any, formats: dict[str, Any]) -> None:
    if type(value) is str:
        formats["text/plain"] = value
    elif isinstance(value, dict | list):
        formats.setdefault("application/json", json.loads(json.dumps(value)))
    elif _is_a(value, "pandas", "DataFrame") and value.size <= MAX_CELLS:
        formats["e2b/data"] = _copy(
            {str(name): cells for name, cells in value.to_dict(orient="list").items()}
        )
    elif _is_a(value, "matplotlib.figure", "Figure"):
        from e2b_charts import chart_figure_to_dict

        if chart := chart_figure_to_dict(value):
            formats["e2b/chart"] = _copy(chart)


def _copy(value: object) -> object:
    """Fails here if it is going to, and not as the message is sent."""
    return json.loads(json.dumps(value, default=plain))


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
