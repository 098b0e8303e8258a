import contextlib
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from box_app.runtime import ports
from box_hypervisor.errors import GuestRefused


async def test_a_service_that_comes_up_just_after_a_refusal_is_reached():
    service = SimpleNamespace(
        name="web", enabled=True, http_port=80, status="running", started_at=0, restarts=0
    )
    box, channel = Mock(**{"record.config.services": [service]}), Mock()
    guest = AsyncMock(
        **{
            "dial.side_effect": [GuestRefused("ECONNREFUSED", "refused"), channel],
            "services.return_value": [service],
        }
    )
    guests = SimpleNamespace(use=lambda *_: contextlib.nullcontext(guest))
    async with ports.connected(guests, box, 80, ports.FORWARDING) as reached:
        assert reached is channel
