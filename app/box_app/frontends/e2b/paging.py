"""Pages of a list, by when its boxes were made."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from litestar import Request, Response

from box_app.facade.types import Summary
from box_client.errors import Invalid

USUAL_LIMIT = 100


def page(
    request: Request[Any, Any, Any], found: Iterable[Summary], describe: Callable[[Summary], object]
) -> Response[list[object]]:
    """The token of a page names the last box of the one before, which need not be there any more."""
    query = request.query_params
    limit, order, token = (
        query.get("limit", str(USUAL_LIMIT)),
        query.get("order", "desc"),
        query.get("nextToken"),
    )
    if not re.fullmatch("[1-9][0-9]{0,8}", limit):
        raise Invalid("The limit must be a whole number of 1 or more.")
    if order not in ("asc", "desc"):
        raise Invalid("The order must be asc or desc.")
    if token and not re.fullmatch("[0-9]{20}-[0-9a-f]+", token):
        raise Invalid("nextToken must be that of an earlier page.")
    left = [
        each
        for each in found
        if not token or (_place(each) > token if order == "asc" else _place(each) < token)
    ]
    shown = sorted(left, key=_place, reverse=order == "desc")[: int(limit)]
    more = {"x-next-token": _place(shown[-1])} if len(shown) < len(left) else {}
    return Response([describe(each) for each in shown], headers=more)


def _place(box: Summary) -> str:
    return f"{box.info.created_at:%Y%m%d%H%M%S%f}-{box.info.id}"
