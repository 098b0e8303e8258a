"""A box's own schedule goes with it to another host."""

from tests.service.test_own_schedule import CAUSE, fall_asleep, pass_time_to, with_a_daily_job
from tests.support.waiting import until


def test_a_box_wakes_for_its_job_after_a_move_and_after_its_host_is_lost(fleet):
    a, b = fleet.start("a", "b")
    dues = {}
    for name, hours in (("moved", 5), ("orphan", 9)):
        a.create(name, host="a")
        dues[name] = with_a_daily_job(a, name, hours)
        fall_asleep(a, name)
    a.cli("move", "moved", "--to", "b")
    assert [box.next_wake.cause for box in b.api.boxes()] == [CAUSE, CAUSE]
    pass_time_to(b, dues["moved"])
    until(lambda: b.api.boxes(prefix="moved")[0].state == "running", "it has woken on its new host")

    a.wait_for_uploads()
    a.lose()
    pass_time_to(b, dues["orphan"])
    # PostgreSQL's clock cannot be put forward.
    fleet.sql("UPDATE boxes SET due_at = due_at - interval '1 day'")
    until(lambda: b.api.boxes(prefix="orphan")[0].state == "running", "it has started with nobody asking")
