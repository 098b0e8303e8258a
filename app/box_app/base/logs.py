"""Structured logs on standard error: readable on a terminal, JSON lines anywhere else."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure() -> None:
    common: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    render: list[Processor] = (
        [
            structlog.dev.ConsoleRenderer(
                exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
            )
        ]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure([*common, *render], logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    libraries = logging.StreamHandler()
    formatter = structlog.stdlib.ProcessorFormatter
    libraries.setFormatter(
        formatter(processors=[formatter.remove_processors_meta, *render], foreign_pre_chain=common)
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    # It reports as an error what the service handles: a VM that ended.
    logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)
