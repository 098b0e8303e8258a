"""What the facade and the daemon use of a fleet."""

from dataclasses import dataclass

from box_app.fleet.answering import Answerer
from box_app.fleet.dispatching import Dispatcher
from box_app.fleet.draining import Drainer
from box_app.fleet.images import FleetImages
from box_app.fleet.imports import Imports
from box_app.fleet.listing import Listing
from box_app.fleet.moves import Mover
from box_app.fleet.overview import Overview
from box_app.fleet.peers.dialling import Dialler
from box_app.fleet.peers.trust import Trust
from box_app.fleet.rebuilding import Rebuilder
from box_app.fleet.routing import Router
from box_app.fleet.tables import Tables
from box_app.fleet.trail import FleetTrail
from box_app.fleet.upkeep import FleetUpkeep


@dataclass(frozen=True)
class Fleet:
    tables: Tables
    trust: Trust
    dialler: Dialler
    listing: Listing
    images: FleetImages
    mover: Mover
    router: Router
    dispatcher: Dispatcher
    imports: Imports
    drainer: Drainer
    overview: Overview
    answerer: Answerer
    rebuilder: Rebuilder
    trail: FleetTrail
    upkeep: FleetUpkeep
