"""Sizes, durations and switches, as people type them."""

import re

from box_client.errors import Invalid

NUMBER = r"(\d{1,15}(?:\.\d{1,9})?)"
SIZE_LETTERS = "bkmgt"
SECONDS_IN = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def parse_size(text: str) -> int:
    """In bytes. G, GB and GiB all mean 1024³."""
    match = re.fullmatch(rf"{NUMBER}\s*(?:([kmgt])(?:i?b|i)?|b)", text.strip().lower())
    if match is None:
        raise Invalid(f"{text!r} is not a size. Give a number and a unit, such as 512M or 2G.")
    return int(float(match[1]) * (1 << 10 * SIZE_LETTERS.index(match[2] or "b")))


def parse_duration(text: str) -> float:
    """In seconds."""
    cleaned, part = text.strip().lower(), rf"{NUMBER}\s*([a-z]+)\s*"
    if cleaned == "0":
        return 0
    parts = re.findall(part, cleaned) if re.fullmatch(f"(?:{part})+", cleaned) else []
    if not parts or any(unit not in SECONDS_IN for _, unit in parts):
        raise Invalid(f"{text!r} is not a duration. Give a number and a unit, such as 90s, 5m or 1h30m.")
    return sum(float(number) * SECONDS_IN[unit] for number, unit in parts)


def parse_switch(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Invalid(f"{text!r} is neither true nor false.")
    return word in ("true", "yes", "on", "1")


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(SIZE_LETTERS) - 1)
    return f"{round(size / 1024**power, 1):g}{SIZE_LETTERS[power].upper()}"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 3), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = zip((days, hours, minutes, rest), "dhms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"
