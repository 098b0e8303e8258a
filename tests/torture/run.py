"""Several boxes are used at random while things go wrong, and after each fault all must be well."""

import contextlib
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from box_client import errors
from box_client.types import Recover
from box_storage.errors import VolumeError
from tests.support.cold_files import wait_until_fetched
from tests.support.small_disk import small_disk
from tests.support.waiting import until
from tests.torture.faults import Faults
from tests.torture.leaks import leaks
from tests.torture.user import User, read_files

BOXES = 3
LONGEST_CALM, LONGEST_FAULT = 2.5, 2
FAULTS_BETWEEN_DRILLS = 50
ALWAYS_FETCHING = ("bucket_stalls", "bucket_errs", "pruned_after_each_operation")
# Longer than any wait of the service's own.
STUCK = 240


class Torture:
    """The seed fixes each box's choices and the faults' order. Where a fault lands is up to the clock."""

    def __init__(self, new_host, s3, proxy, decoy, seed):
        self.faults, self.done, self.interrupted = Counter(), Counter(), Counter()
        # The faults that struck while a box had part of its disk only in the bucket.
        self.while_fetching = Counter()
        self._new_host = new_host
        self._bucket = s3.new_bucket()
        self._s3 = s3
        self._proxy = proxy
        self._decoy = decoy
        decoy.client.create_bucket(Bucket=self._bucket["BOX_BUCKET"].split("/")[2])
        self._seed = seed
        self._random = Random(seed)
        self._threads = ThreadPoolExecutor(BOXES)

    def run(self, count):
        self._host = host = self._host_on_the_bucket(
            AWS_ENDPOINT_URL=self._proxy.url,
            BOX_CHECKPOINT_INTERVAL="5s",
            BOX_SYNC_INTERVAL="2s",
            BOX_ARCHIVE_AFTER="never",
            BOX_SPARES=1,
        )
        self._hold = host.folder / "hold-fills"
        host.env["HOLD_FILLS"] = str(self._hold)
        with small_disk(host, "6G") if os.geteuid() == 0 else contextlib.nullcontext():
            host.start()
            self._users = [
                User(host, host.create_small(f"box{n}"), Random(f"{self._seed} {n}")) for n in range(BOXES)
            ]
            for user in self._users:
                user.checkpoint(wait=True)
            for number, fault in enumerate(self._schedule(count), 1):
                began = time.monotonic()
                interrupted = self._suffer(fault)
                print(f"{number}: {fault.__name__}, interrupting {interrupted}", end="", flush=True)
                self._inspect()
                print(f" ({time.monotonic() - began:.0f} s)")
                if number % FAULTS_BETWEEN_DRILLS == 0 or number == count:
                    self._drill()
            self.done["found its RAM as it was"] = sum(user.recalled for user in self._users)

    def _host_on_the_bucket(self, **variables):
        host = self._new_host(**{**self._bucket, **variables})
        host.command = [sys.executable, Path(__file__).with_name("service.py")]
        return host

    def _schedule(self, count):
        """Every kind comes once before any comes again."""
        stores = self._s3, self._proxy, self._decoy
        kinds = Faults(
            self._host, self._users, *stores, self._host_on_the_bucket, Random(f"{self._seed} faults")
        ).kinds()
        first = self._random.sample(possible := [kind for kind in kinds if kinds[kind]], len(possible))
        return [*first, *self._random.choices(list(kinds), list(kinds.values()), k=count)][:count]

    def _suffer(self, fault):
        struck, over = threading.Event(), threading.Event()

        def use(user):
            try:
                while not over.is_set():
                    self.done[user.act()] += 1
            except errors.BoxError as error:
                if not struck.is_set() or type(error) is errors.BoxError:
                    raise
                self.interrupted[user.doing] += 1

        if fault.__name__ in ALWAYS_FETCHING or self._random.random() < 0.4:
            self._hold.touch()
            self._random.choice(self._users).act("start_from_the_bucket")
            if fault.__name__ not in ALWAYS_FETCHING and self._random.random() < 0.5:
                self._hold.unlink()
        using = [self._threads.submit(use, user) for user in self._users]
        calm, lasts = self._random.uniform(0, LONGEST_CALM), self._random.uniform(0, LONGEST_FAULT)
        time.sleep(calm)
        self.while_fetching[fault.__name__] += any(
            box.state != "archived" and box.fetched < 1 for box in self._host.api.boxes()
        )
        struck.set()
        try:
            with fault():
                time.sleep(lasts)
                over.set()
        finally:
            over.set()
        self.faults[fault.__name__] += 1
        for each in using:
            each.result(STUCK)
        return [user.doing for user in self._users if user.doing]

    def _inspect(self):
        def inspect(user):
            if user.name in were_fetching:
                wait_until_fetched(self._host, user.name)
                user.read()
            self._host.check_file_system(user.name, user.checkpoint(wait=True))

        list(self._threads.map(User.take_stock, self._users, timeout=STUCK))
        were_fetching = {box.name for box in self._host.api.boxes() if box.fetched < 1}
        self._hold.unlink(missing_ok=True)
        list(self._threads.map(inspect, self._users, timeout=STUCK))
        self._host.wait_for_uploads()
        found = []

        def is_tidy():
            with contextlib.suppress(FileNotFoundError, VolumeError):  # It is being tidied.
                found[:] = leaks(self._host)
                return not found

        try:
            until(is_tidy, "nothing leaks", 30)
        except AssertionError:
            raise AssertionError(f"leaked: {found}") from None
        assert "Traceback" not in self._host.log.read_text()

    def _drill(self):
        """Another host, with the bucket alone, finds the last writes and every checkpoint as they were."""
        spare = self._host_on_the_bucket().start()
        for user in self._users:
            copy = f"drill-{user.name}"
            for _ in range(2):  # No checkpoint holds these.
                user.act("write")
                until(lambda: self._host.api.info(user.name).behind_seconds == 0, "it is stored")  # noqa: B023
            assert spare.api.recover(Recover(name=user.name, copy_as=copy)).problems == []
            assert read_files(spare, copy) == user.files, f"{user.name} came back without its last writes"
            for checkpoint, files in user.saved.items():
                spare.api.restore(copy, checkpoint)
                assert read_files(spare, copy) == files, f"{user.name}@{checkpoint} came back changed"
            spare.api.delete(copy, purge=True)
        assert spare.api.verify(read_data=True).damaged == []
        until(lambda: not spare.catalog("select id from boxes"), "the copies have gone")
        spare.close()
