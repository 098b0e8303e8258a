"""The fleet's database. All of its SQL is here."""

from box_app.catalog.catalog import Catalog
from box_app.fleet.tables.database import Database
from box_app.fleet.tables.directory import Directory
from box_app.fleet.tables.events import EventTable
from box_app.fleet.tables.handovers import Handovers
from box_app.fleet.tables.hosts import HostTable
from box_app.fleet.tables.replica import Replica
from box_app.fleet.tables.sealing import Sealing
from box_app.fleet.tables.uses import Uses


class Tables:
    def __init__(self, url: str, catalog: Catalog) -> None:
        self.database = database = Database(url)
        self.sealing = sealing = Sealing()
        self.hosts = HostTable(database)
        self.directory = Directory(database, sealing)
        self.handovers = Handovers(database)
        self.events = EventTable(database, sealing)
        self.uses = Uses(database)
        self.replica = Replica(database, sealing, catalog)
