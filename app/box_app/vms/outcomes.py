"""Records how commands end. No client need be there when a session does, so the guest is asked."""

import contextlib
import re

from msgspec.structs import replace

from box_app.audit.actor import SERVICE, acting_as
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.vms import audit_details
from box_client.errors import Displaced, TooLarge
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec, Exit, Session
from box_storage.archive.documents import Config

TIMED_WAKE, AFTER_WAKE, BEFORE_SLEEP = "timed wake", "after-wake hook", "before-sleep hook"
SESSION_ID = re.compile(r"wake-(?P<wake>[0-9a-f]+)-\d+-\d+|after-wake-[0-9a-f]+")
EARLIER_FAILURE = re.compile(rf"At [\d: -]+ UTC (the {TIMED_WAKE} \w+|its {AFTER_WAKE}) failed\..*")
HUNG_UP = "The command was hung up before its end, or could not start."
TIMED_OUT = 124
FIRST_LOOK = 1
MAX_CAUSE = 200
EVENTS_SEARCHED = 5000


def expect(box: Box, session: str) -> None:
    box.awaited_sessions.ids.add(session)
    if box.running:
        box.running.collect_at = min(box.running.collect_at, box.clock.monotonic() + FIRST_LOOK)


async def collect(box: Box, guest: Guest) -> None:
    if box.awaited_sessions.is_complete and not box.awaited_sessions.ids:
        return
    awaited = set(box.awaited_sessions.ids)  # One that starts from here on may be missing from the answer.
    endings = {each.id: each.exit for each in await guest.sessions()}
    if not box.awaited_sessions.is_complete:
        earlier = endings.keys() & await _unfinished_in_trail(box) if endings else set()
        awaited |= earlier
        box.awaited_sessions.ids |= earlier
        box.awaited_sessions.is_complete = True
    for session in sorted(awaited):
        if session in endings and endings[session] is None:
            continue
        if SESSION_ID.fullmatch(session):
            await _record(box, session, ending := endings.get(session), _failure(ending))
            box.awaited_sessions.ids.discard(session)
        else:
            with acting_as(SERVICE):
                note_end_of_session(box, session, endings.get(session))


def expect_session(box: Box, session: Session | None) -> None:
    """For one that a caller has started. Nothing hangs on its end, so that can wait for the next look."""
    if session:
        box.awaited_sessions.ids.add(session.id)


def note_end_of_session(box: Box, session: str, ending: Exit | None) -> None:
    """Once, whoever sees it first."""
    if session in box.awaited_sessions.ids and not SESSION_ID.fullmatch(session):
        box.awaited_sessions.ids.discard(session)
        box.note("exited", session=session, **(_details(ending) if ending else {"error": _failure(None)}))


def note_end(box: Box, spec: Exec, ending: Exit | None) -> None:
    """Of a command that is no session, or that did not start. With no ending, it was cut off."""
    if not audit_details.is_sftp(spec):
        details = _details(ending) if ending else {"error": HUNG_UP}
        box.note(
            "exited",
            **details,
            session=spec.session and spec.session.id,
            command=audit_details.text_of(spec)[:MAX_CAUSE],
        )


async def record_refusal(box: Box, session: str, refusal: GuestRefused) -> None:
    await _record(box, session, None, f"The command could not start: {str(refusal)[:MAX_CAUSE]}")


def note_before_sleep(box: Box, ending: Exit) -> None:
    with acting_as(SERVICE):
        box.note("exited", why=BEFORE_SLEEP, exit_code=ending.code, error=_failure(ending))


def notice(box: Box) -> str | None:
    """The stored notice, and the timed wakes whose last run failed."""
    failed = [
        f"The {TIMED_WAKE} {wake.id} failed. {wake.last_error}"
        for wake in box.record.config.wakes
        if wake.last_error
    ]
    return " ".join(filter(None, (box.record.notice, *failed))) or None


async def _record(box: Box, session: str, ending: Exit | None, failure: str | None) -> None:
    def with_outcome(config: Config) -> Config:
        wakes = [replace(each, last_error=failure) if each.id == wake_id else each for each in config.wakes]
        return replace(config, wakes=wakes)

    wake_id = (match := SESSION_ID.fullmatch(session)) and match["wake"]
    if any(each.id == wake_id for each in box.record.config.wakes):
        with contextlib.suppress(TooLarge, Displaced):
            await box.apply(changes.Configure(with_outcome))
    elif failure:
        what = f"the {TIMED_WAKE} {wake_id}" if wake_id else f"its {AFTER_WAKE}"
        other = EARLIER_FAILURE.sub("", box.record.notice or "").strip()
        dated = box.dated(f"{what} failed. {failure}")
        await box.apply(changes.SetNotice(f"{other} {dated}".strip()))
    why = TIMED_WAKE if wake_id else AFTER_WAKE
    with acting_as(SERVICE):
        box.note("exited", why=why, session=session, exit_code=ending and ending.code, error=failure)


def exit_code(ending: Exit) -> int:
    return TIMED_OUT if ending.timed_out else ending.code


def _details(ending: Exit) -> dict[str, object]:
    is_killed = ending.timed_out or ending.out_of_memory
    return {"exit_code": exit_code(ending), "error": _failure(ending) if is_killed else None}


def _failure(ending: Exit | None) -> str | None:
    if ending is None:
        return "The command's end was not seen, as when the box crashes or is restored."
    if ending.timed_out:
        return "The command took too long, and was killed."
    if ending.out_of_memory:
        return "The command was killed for lack of memory."
    return f"The command exited with status {ending.code}." if ending.code else None


async def _unfinished_in_trail(box: Box) -> set[object]:
    """Sessions outlive the service, and the trail remembers which of them it was waiting for."""
    events = await box.trail.read(0, ("command", "exited"), EVENTS_SEARCHED, oldest=False)
    started, ended = (
        {event.details.get("session") for event in events if event.kind == kind}
        for kind in ("command", "exited")
    )
    return started - ended
