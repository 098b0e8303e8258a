"""Does what hosts ask of each other on their own account."""

from box_app.boxes.registry import Registry
from box_app.fleet.arrivals import Arrivals
from box_app.fleet.draining import Drainer
from box_app.fleet.overview import Overview
from box_app.fleet.peers import messages
from box_app.power.admission import Admission
from box_app.power.saved_vms import SavedVms
from box_app.replication.downloads import Downloads
from box_client.errors import Busy, Invalid, NoMemory


class Answerer:
    def __init__(
        self,
        registry: Registry,
        saved_vms: SavedVms,
        admission: Admission,
        downloads: Downloads,
        arrivals: Arrivals,
        drainer: Drainer,
        overview: Overview,
    ) -> None:
        self._registry = registry
        self._saved_vms = saved_vms
        self._admission = admission
        self._downloads = downloads
        self._arrivals = arrivals
        self._drainer = drainer
        self._overview = overview

    async def answer(self, request: messages.Message) -> object:
        match request:
            case messages.Offer():
                self._consider(request)
            case messages.Stage(box_id, name, manifest):
                await self._downloads.stage(box_id, name, manifest)
            case messages.HandOver():
                return await self._arrivals.accept(request)
            case messages.Take(box_id):
                await self._arrivals.take(box_id)
            case messages.Trail(box_id, lane, lines):
                if box := self._registry.with_id(box_id):
                    await box.trail.merge(lane, lines)
            case messages.Drain(force):
                return await self._drainer.drain_here(force=force)
            case messages.Measure(names):
                return await self._overview.measure(names)
            case _:
                raise Invalid(f"A host cannot ask for {type(request).__name__} here.")
        return None

    def _consider(self, offer: messages.Offer) -> None:
        here = self._registry.host_name
        if not self._registry.lease.is_held:
            raise Busy(f"The host {here} runs no box for now, because {self._registry.lease.why_not}.")
        if offer.machine and not self._saved_vms.fits(offer.machine):
            raise Busy(
                f"The host {here} has another CPU or QEMU, so it cannot resume {offer.name}'s processes. "
                f"To move only its disk, first run: box stop {offer.name}"
            )
        if offer.must_run and not self._admission.could_admit(None):
            raise NoMemory(f"The host {here} has no room to run {offer.name}.")
