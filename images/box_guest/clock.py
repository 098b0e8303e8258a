"""Lets the host measure the clock's error, and correct it by an amount, which no delay can spoil."""

import time

from box_guest import linux, messages
from box_guest.messages import Message
from box_guest.wire.streams import Stream

# A smaller error is made up gradually, so that mere drift never turns the clock back.
LARGEST_SLEW = 0.5


async def correct(stream: Stream, _: Message) -> None:
    messages.send(stream, time=time.time())
    seconds = (await messages.receive(stream))["add"]
    if abs(seconds) > LARGEST_SLEW:
        time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
    else:
        linux.slew_clock(seconds)
    messages.send(stream)
