"""Settings that are paths. Nearly any text is a valid path, so a slip would otherwise make a folder."""

import os
import re
from pathlib import Path

from box_client.errors import Invalid

SLIPS = {
    r"[^/]*:|(s3|https?)//": "looks like a URL, not a path",
    r"""["']""": "has quotes as part of its value",
    r".*\$[\w{(]": "has a variable, and Box expands none. Write it out, or use ~ for the home folder",
    r"~": "starts with the ~ of no known user",
}


def parse(text: str, relative_to: Path = Path(), hint: str = "") -> Path:
    """`hint` says what to type, should it look like a slip."""
    expanded = os.path.expanduser(text)
    path = Path(os.path.abspath(relative_to / expanded))
    if not (os.path.isabs(expanded) and os.path.exists(path)):
        for pattern, slip in SLIPS.items():
            if re.match(pattern, expanded):
                literal = f"If you do mean {str(path)!r}, make sure that it exists, and give that full path."
                raise Invalid(" ".join(filter(None, (f"{text!r} {slip}.", hint, literal))))
    return path
