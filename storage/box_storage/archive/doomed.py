"""The list of what a prune may delete, which it publishes so that uploads can keep clear of it."""

import asyncio
import bisect
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from blake3 import blake3

from box_storage.archive import disks
from box_storage.archive.archive import Archive, manifest_key
from box_storage.archive.documents import Content, Doomed
from box_storage.errors import Damaged

DOOMED_KEY = "doomed.json"
# Every host that uploads meanwhile downloads the list, so it is kept to a few MiB.
MAX_DOOMED = 500_000
# Two keys that share a fingerprint only make an upload wait.
FINGERPRINT_SIZE = 8


async def publish(archive: Archive, prune: str, keys: Iterable[str]) -> None:
    fingerprints = await asyncio.to_thread(lambda: b"".join(sorted(map(_fingerprint, keys))))
    await archive.write(DOOMED_KEY, Doomed(prune=prune, fingerprints=fingerprints))


async def spares(
    archive: Archive, prune: str, manifests: Iterable[tuple[str, str]], contents: Iterable[Content]
) -> bool:
    """Whether that prune's list names none of these, and nothing under them. False if that is not known."""
    try:
        async with _loading.setdefault(archive, asyncio.Lock()):
            if (doomed := _loaded.get(archive)) is None or doomed.prune != prune:
                doomed = _loaded[archive] = await _load(archive, prune)
        await disks.each(manifests, lambda each: doomed.check_manifest(archive, *each))
        for content in contents:
            await doomed.check_content(archive, content)
    except (Damaged, _Listed):
        return False
    return True


class _Listed(Exception):
    pass


class _List:
    def __init__(self, document: Doomed) -> None:
        self.prune = document.prune
        self._fingerprints = document.fingerprints
        self._spared_pages: set[str] = set()

    async def check_manifest(self, archive: Archive, box_id: str, digest: str) -> None:
        self._check([manifest_key(box_id, digest)])
        for content in (await archive.manifest(box_id, digest)).contents:
            await self.check_content(archive, content)

    async def check_content(self, archive: Archive, content: Content) -> None:
        async def check_page(page: str) -> None:
            self._check([archive.pages.key(page)])
            self._check(map(archive.chunks.key, await disks.chunks_of(archive, page)))
            self._spared_pages.add(page)

        self._check(map(archive.packs.key, content.packs))
        await disks.each(set(content.pages.values()) - self._spared_pages, check_page)

    def _check(self, keys: Iterable[str]) -> None:
        places = range(len(self._fingerprints) // FINGERPRINT_SIZE)
        for wanted in map(_fingerprint, keys):
            if self._at(bisect.bisect_left(places, wanted, key=self._at)) == wanted:
                raise _Listed

    def _at(self, place: int) -> bytes:
        return self._fingerprints[place * FINGERPRINT_SIZE : (place + 1) * FINGERPRINT_SIZE]


_loading: WeakKeyDictionary[Archive, asyncio.Lock] = WeakKeyDictionary()
_loaded: WeakKeyDictionary[Archive, _List] = WeakKeyDictionary()


async def _load(archive: Archive, prune: str) -> _List:
    document, _ = await archive.read(DOOMED_KEY, Doomed)
    if document is None or document.prune != prune:
        raise Damaged(f"The bucket's {DOOMED_KEY} is missing, or is another prune's.")
    return _List(document)


def _fingerprint(key: str) -> bytes:
    return blake3(key.encode()).digest(FINGERPRINT_SIZE)
