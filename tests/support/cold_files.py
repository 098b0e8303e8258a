"""A file whose chunk can be told in an unencrypted bucket, so that a test can keep a box from it."""

import hashlib

from blake3 import blake3

from tests.support.waiting import until

# Wherever it lies on the disk, it covers a chunk with just these bytes.
WRITE_COLD = "yes coldest | head -c 4M > cold && sync"
READ_COLD, COLD_SUM = "set -- $(md5sum cold); echo $1", hashlib.md5(b"coldest\n" * (1 << 19)).hexdigest()
COLD_CHUNK = blake3(b"coldest\n" * (1 << 17)).hexdigest()


def withhold_cold_chunk(proxy):
    proxy.refuse = lambda request: (
        (403, "AccessDenied") if request.command == "GET" and COLD_CHUNK in request.path else None
    )


def wait_until_fetched(host, *names):
    until(lambda: all(host.api.info(name).fetched == 1 for name in names), "all has been fetched", 600)
