"""Asks the host's package managers where they install from, and whom they trust."""

import ast
import http.client
import os
import re
import shutil
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import certifi

from box_images.debian import SUITE

DEBIAN_SUITE = re.compile(r"(bullseye|bookworm|trixie|forky|duke|sid|testing|(old|un)?stable)(-security)?")
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
PUBLIC_ROOTS = Path("/usr/share/ca-certificates/mozilla")


@dataclass(frozen=True)
class Mirrors:
    debian: str | None = None
    debian_security: str | None = None
    pip_indexes: tuple[str, ...] = ()
    pip_trusted_hosts: tuple[str, ...] = ()
    npm: str | None = None
    private_authorities: str = ""

    def urls(self) -> list[str]:
        found = (self.debian, self.debian_security, *self.pip_indexes, self.npm)
        return [url for url in found if url]

    def file_hosts(self, index: str) -> list[str]:
        """Asks one of pip's indexes where its files are, and returns those hosts' URLs. Raises OSError."""
        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where(), cadata=self.private_authorities or None)
        try:  # The page of any project would do.
            with urllib.request.urlopen(f"{index.rstrip('/')}/pip/", timeout=30, context=context) as page:
                links = re.findall(r'href="(https?://[\w.:-]+)/', page.read().decode(errors="replace"))
        except urllib.error.HTTPError as error:
            if error.code not in (401, 403, 404):  # An index of private packages, which will never say.
                raise
            return []
        except http.client.HTTPException as error:
            raise ConnectionError(repr(error)) from None
        return sorted(filter(_web_url, set(links)))

    def apt_sources(self) -> list[str]:
        if not self.debian:
            return []
        security = [f"deb {self.debian_security} {SUITE}-security main"] if self.debian_security else []
        return [f"deb {self.debian} {SUITE} main", *security]


def discover() -> Mirrors:
    with ThreadPoolExecutor() as pool:
        asked_apt, asked_pip, asked_npm = pool.submit(_apt), pool.submit(_pip), pool.submit(_npm)
        default_index = _default_index()
    apt, pip, npm = asked_apt.result(), asked_pip.result(), asked_npm.result()
    indexes = (pip.get("index-url", "").split() or [default_index]) + pip.get("extra-index-url", "").split()
    return Mirrors(
        debian=_web_url(apt.get("main")),
        debian_security=_web_url(apt.get("security")),
        pip_indexes=tuple(filter(None, map(_web_url, indexes))),
        pip_trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        npm=_web_url(npm.get("registry")),
        private_authorities=_private_authorities([apt.get("ca"), pip.get("cert"), npm.get("cafile")]),
    )


def _ask(*argv: str) -> str:
    """A program's output; nothing if the host lacks it or it fails."""
    if not shutil.which(argv[0]):
        return ""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, cwd="/")
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace") if done.returncode == 0 else ""


def _apt() -> dict[str, str]:
    found: dict[str, str] = {}
    fields = "$(REPO_URI) $(RELEASE) $(ORIGIN)"
    targets = ("apt-get", "indextargets", "--format", fields)
    # With nothing to load, apt answers at once. It then knows no origins, so go by the folder's usual name.
    unloaded = ("--no-release-info", "-oDir::State::lists=/nonexistent", "-oDir::State::status=/dev/null")
    candidates = [
        line
        for line in _ask(*targets, *unloaded).splitlines()
        if re.match(r"\S+/debian(-security)?/? ", line)
    ]
    uris = {line.split()[0] for line in candidates if "-security " not in line}
    # Other vendors name their folders so too, but have no suite of updates.
    if len(uris) != 1 or not any("-updates " in line for line in candidates):
        candidates = [line for line in _ask(*targets).splitlines() if line.endswith(" Debian")] + candidates
    for line in candidates:
        uri, suite = line.split()[:2]
        if DEBIAN_SUITE.fullmatch(suite) and _web_url(uri):
            found.setdefault("security" if suite.endswith("-security") else "main", uri)
    if authority := _ask("apt-config", "dump", "--format", "%v", "Acquire::https::CaInfo"):
        found["ca"] = authority
    return found


def _pip() -> dict[str, str]:
    listed = dict(re.findall(r"(?m)^([^=]+)=(.*)$", _ask(sys.executable, "-m", "pip", "config", "list")))
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in listed.items()
        if key.startswith(section)
    }


def _default_index() -> str:
    """The index that pip uses unless it is told another, as its help gives it."""
    said = _ask("env", "COLUMNS=500", "NO_COLOR=1", sys.executable, "-m", "pip", "index", "--help")
    found = re.search(r"--index-url\b.*\(default (\S+)\)", said)
    return found[1] if found else ""


def _npm() -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", _ask("npm", "config", "get", "registry", "cafile")))


def _web_url(url: str | None) -> str | None:
    """The URL if a box could use it, less any credentials: they would end up in every checkpoint."""
    try:
        parts = urlsplit(url or "")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            return None
    except ValueError:
        return None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _private_authorities(bundles: list[str | None]) -> str:
    """The certificates that the host trusts beyond the public roots, as PEM."""
    named = [*bundles, ssl.get_default_verify_paths().cafile, *map(os.environ.get, CA_VARIABLES)]
    trusted = _certificates([Path(name) for name in named if name])
    public = _certificates([Path(certifi.where()), *PUBLIC_ROOTS.glob("*.crt")])
    return "".join(pem for body, pem in sorted(trusted.items()) if body not in public)


def _certificates(files: list[Path]) -> dict[str, str]:
    found = {}
    for file in set(files):
        try:
            text = file.read_text(errors="replace")
        except OSError:
            continue
        for match in CERTIFICATE.finditer(text):
            found["".join(match[1].split())] = f"{match[0]}\n"
    return found
