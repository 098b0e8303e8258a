"""Carries a connection between two boxes that are on different hosts."""

from box_app.features.neighbours import Neighbours, Visit, Visiting
from box_app.fleet.peers import messages, ports
from box_app.fleet.peers.link import Link
from box_app.fleet.routing import Router
from box_hypervisor.network.neighbours import Port
from box_storage.archive.documents import Network


async def reach(router: Router, neighbours: Neighbours, visit: Visit, visiting: Visiting) -> None:
    async with router.reach(messages.Open(visit.target, wakes=True)) as link:
        if link is None:
            return await neighbours.receive(visit, visiting)
        await link.send(messages.Neighbour(visit))
        welcome = await link.receive()
        assert isinstance(welcome, messages.Welcome)
        async with ports.carried(link) as port:
            await visiting(port, welcome.network)


async def answer(neighbours: Neighbours, link: Link, request: messages.Neighbour) -> None:
    async def carry(port: Port, network: Network) -> None:
        link.post(messages.Welcome(network))
        await ports.carry(link, port)

    await neighbours.receive(request.visit, carry)
