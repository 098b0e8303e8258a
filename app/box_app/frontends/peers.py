"""Answers what other hosts of the fleet ask on a caller's behalf. The facade checks that caller again."""

from litestar.types import ASGIApp

from box_app.base.tasks import first_of
from box_app.facade import Facade
from box_app.facade.guard import Rule
from box_app.facade.types import Caller, Link, messages, passed_on
from box_app.frontends.http import forwarding
from box_app.frontends.ssh.relayed import Relayed
from box_client.errors import Invalid


class Peers:
    def __init__(self, facade: Facade, app: ASGIApp) -> None:
        self._facade = facade
        self._app = app
        self._ssh = Relayed(facade)

    async def answer(self, link: Link, opening: messages.Open, request: messages.Message) -> object:
        if isinstance(request, messages.Web):
            await forwarding.serve_passed_on(self._app, link, opening, request)
            return None
        caller, name = await self._facade.access.by_host(opening.caller), opening.box or ""
        is_ssh = isinstance(request, messages.LogIn | messages.Dial | messages.Listen | messages.Pick)
        with self._facade.access.connection(caller, link.close, name if is_ssh else None):
            return await first_of(self._call(caller, name, link, request), link.until_lost())

    async def _call(self, caller: Caller, name: str, link: Link, request: messages.Message) -> object:
        facade = self._facade
        match request:
            case messages.LogIn():
                return await self._ssh.session(caller, name, link, request)
            case messages.Dial():
                await self._ssh.dial(caller, name, link, request)
            case messages.Listen():
                await self._ssh.listen(caller, name, link, request)
            case messages.Pick():
                await self._ssh.pick(caller, link, request)
            case messages.Refused():
                facade.access.check_early(caller, Rule("read", names_box=True), name)
            case messages.Create() | messages.CreateSandbox():
                return await facade.boxes.create(caller, request.request)
            case messages.Import(asked_to_import):
                return await facade.exports.import_box(caller, asked_to_import, passed_on(link, request))
            case messages.Delete(purge):
                await facade.boxes.delete(caller, name, purge=purge)
                await facade.routing.settle(name)
            case messages.DeleteChosen(chosen, purge):
                await facade.deletions.delete_chosen(caller, name, chosen, purge=purge)
                await facade.routing.settle(name)
            case messages.Lend(checkpoint):
                return await facade.loans.lend(caller, name, checkpoint)
            case messages.Build(image, asked_to_build):
                return await facade.images.build(caller, image, asked_to_build)
            case messages.Grant(asked_to_grant):
                return await facade.credentials.create_token(caller, asked_to_grant)
            case messages.Recover(asked_to_recover):
                return await facade.bucket.recover(caller, asked_to_recover)
            case _:
                raise Invalid(f"A caller cannot ask for {type(request).__name__}.")
        return None
