"""Checks that the link is what the other figures take it to be."""

import os
import statistics

import httpx

from tests.benchmark.bucket.rig import MIB, RATE, ROUND_TRIP
from tests.benchmark.bucket.rows import megabits
from tests.benchmark.figures import Figure, milliseconds, timed

SIZE = 64 * MIB
TOLERANCE = 0.1


def figures(rig):
    place = {"Bucket": rig.s3.new_bucket()["BOX_BUCKET"].split("/")[2], "Key": "probe"}
    with rig.new_link() as link, httpx.Client(trust_env=False, timeout=60) as http:
        far, near = [], []
        for _ in range(50):
            for url, samples in ((link.url, far), (rig.s3.url, near)):
                with timed(samples):
                    http.get(f"{url}/minio/health/live").raise_for_status()
        trips = [each - statistics.median(near) for each in far]
        yield _near("The link's round trip", milliseconds(trips), statistics.median(trips) / ROUND_TRIP)
        for method, way, content in (("PUT", "to", os.urandom(SIZE)), ("GET", "from", None)):
            # The signature covers the server's own address.
            signed = httpx.URL(rig.s3.client.generate_presigned_url(f"{method.lower()}_object", place))
            url, headers = link.url + signed.raw_path.decode(), {"Host": signed.netloc.decode()}
            with timed(seconds := []):
                http.request(method, url, content=content, headers=headers).raise_for_status()
            rate = SIZE / seconds[0]
            yield _near(f"The link's rate, {way} the bucket", megabits(rate), rate / RATE)
    rig.s3.client.delete_object(**place)


def _near(what, measured, ratio):
    nominal = f"{1000 * ROUND_TRIP:.0f} ms and {megabits(RATE)}, as set"
    return Figure(
        what, measured, nominal, f"{ratio:.2f}x", f"within {TOLERANCE:.0%}", abs(ratio - 1) <= TOLERANCE
    )
