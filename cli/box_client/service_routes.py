"""The part of `routes` that is about the service: its hosts, images, bucket and credentials."""

from collections.abc import Sequence

from box_client import types
from box_client.calls import Call, Stream, call, stream
from box_client.names import listed
from box_client.names import segment as _segment
from box_client.operations import EventPages, ask, send, upload
from box_client.transport import Content


class ServiceRoutes:
    @call
    def status(self) -> Call[types.Status]:
        return ask("GET", "/v1/status", types.Status)

    @call
    def progress(self) -> Call[list[str]]:
        return ask("GET", "/v1/progress", list[str])

    @call
    def defaults(self) -> Call[types.BoxDefaults]:
        """What this client's new boxes get, where it says nothing."""
        return ask("GET", "/v1/defaults", types.BoxDefaults)

    @stream
    def service_events(
        self,
        *,
        since: str | None = None,
        kinds: Sequence[str] = (),
        by: str | None = None,
        last: int | None = None,
        follow: bool = False,
    ) -> Stream[types.Event]:
        """The whole service's audit trail, read as `events` reads a box's."""
        return EventPages("/v1/events", since, last, follow, kind=listed(kinds), by=by)

    @call
    def hosts(self) -> Call[list[types.HostInfo]]:
        return ask("GET", "/v1/hosts", list[types.HostInfo])

    @call
    def drain_host(self, host: str, *, force: bool = False) -> Call[types.Drained]:
        return ask("POST", f"/v1/hosts/{_segment(host)}/drain", types.Drained, force=force or None)

    @call
    def resume_host(self, host: str) -> Call[types.HostInfo]:
        return ask("POST", f"/v1/hosts/{_segment(host)}/resume", types.HostInfo)

    @call
    def remove_host(self, host: str) -> Call[None]:
        return send("DELETE", f"/v1/hosts/{_segment(host)}")

    @call
    def rebuild_fleet(self) -> Call[types.Rebuilt]:
        return ask("POST", "/v1/fleet/rebuild", types.Rebuilt)

    @call
    def console_code(self) -> Call[types.ConsoleCode]:
        return ask("POST", "/v1/console/code", types.ConsoleCode)

    @call
    def images(self) -> Call[list[types.ImageInfo]]:
        return ask("GET", "/v1/images", list[types.ImageInfo])

    @call
    def import_image(self, name: str, archive: Content, *, replace: bool = False) -> Call[types.ImageInfo]:
        """A tar archive, which may be compressed: an OCI layout, from `docker save`, or a root."""
        return upload(_image(name), types.ImageInfo, archive, replace=replace or None)

    @call
    def pull_image(
        self, name: str, reference: str, *, insecure: bool = False, replace: bool = False
    ) -> Call[types.ImageInfo]:
        request = types.PullImage(reference=reference, insecure=insecure, replace=replace)
        return ask("POST", f"{_image(name)}/pull", types.ImageInfo, request)

    @call
    def build_image(self, name: str, request: types.BuildImage) -> Call[types.ImageInfo]:
        return ask("POST", f"{_image(name)}/build", types.ImageInfo, request)

    @call
    def remove_image(self, name: str) -> Call[None]:
        return send("DELETE", _image(name))

    @call
    def verify(self, *, read_data: bool = False, adopt: bool = False) -> Call[types.Verified]:
        return ask("POST", "/v1/verify", types.Verified, types.Verify(read_data=read_data, adopt=adopt))

    @call
    def change_passphrase(self, passphrase: str) -> Call[None]:
        return send("PUT", "/v1/passphrase", types.Passphrase(passphrase=passphrase))

    @call
    def prune(self) -> Call[types.Pruned]:
        return ask("POST", "/v1/prune", types.Pruned)

    @call
    def recover(self, request: types.Recover) -> Call[types.Recovered]:
        return ask("POST", "/v1/recover", types.Recovered, request)

    @call
    def deleted_boxes(self) -> Call[list[types.StoredBox]]:
        """Those that `recover` can still bring back, the latest first."""
        return ask("GET", "/v1/deleted", list[types.StoredBox])

    @call
    def bucket(self) -> Call[types.BucketContents]:
        return ask("GET", "/v1/bucket", types.BucketContents)

    @call
    def shared_secrets(self) -> Call[list[types.SharedSecretInfo]]:
        return ask("GET", "/v1/secrets", list[types.SharedSecretInfo])

    @call
    def share_secret(self, name: str, request: types.ShareSecret) -> Call[types.SharedSecretInfo]:
        """Makes it, or changes it for every box that has it."""
        return ask("PUT", f"/v1/secrets/{_segment(name)}", types.SharedSecretInfo, request)

    @call
    def remove_shared_secret(self, name: str) -> Call[None]:
        return send("DELETE", f"/v1/secrets/{_segment(name)}")

    @call
    def add_keys(
        self,
        text: str,
        *,
        role: types.Role | None = None,
        boxes: list[str] | None = None,
        expires: types.Duration | None = None,
        token: str | None = None,
    ) -> Call[list[types.KeyInfo]]:
        """They belong to the token of that name, or else to this client's."""
        request = types.AddKeys(keys=text, role=role, boxes=boxes, expires=expires, token=token)
        return ask("POST", "/v1/keys", list[types.KeyInfo], request)

    @call
    def keys(self) -> Call[list[types.KeyInfo]]:
        return ask("GET", "/v1/keys", list[types.KeyInfo])

    @call
    def remove_key(self, fingerprint_or_comment: str) -> Call[None]:
        return send("DELETE", "/v1/keys", key=fingerprint_or_comment)

    @call
    def create_token(
        self,
        name: str,
        *,
        role: types.Role | None = None,
        boxes: list[str] | None = None,
        expires: types.Duration | None = None,
        max_boxes: int | None = None,
        max_memory: types.Size | None = None,
        max_disk: types.Size | None = None,
        max_running: int | None = None,
        max_cpus: int | None = None,
        network: types.NetworkPolicy | None = None,
        defaults: types.SetDefaults | None = None,
        grant: str | None = None,
    ) -> Call[types.NewToken]:
        """No wider than this client's own."""
        request = types.CreateToken(
            name=name,
            role=role,
            boxes=boxes,
            expires=expires,
            max_boxes=max_boxes,
            max_memory=max_memory,
            max_disk=max_disk,
            max_running=max_running,
            max_cpus=max_cpus,
            network=network,
            defaults=defaults,
            grant=grant,
        )
        return ask("POST", "/v1/tokens", types.NewToken, request)

    @call
    def tokens(self) -> Call[list[types.TokenInfo]]:
        return ask("GET", "/v1/tokens", list[types.TokenInfo])

    @call
    def edit_token(self, name: str, request: types.EditToken) -> Call[types.TokenInfo]:
        return ask("PATCH", f"/v1/tokens/{_segment(name)}", types.TokenInfo, request)

    @call
    def rotate_token(self, name: str) -> Call[types.NewToken]:
        """Its old text stops working. The tokens and keys that stem from it stay."""
        return ask("POST", f"/v1/tokens/{_segment(name)}/rotate", types.NewToken)

    @call
    def revoke_token(self, name: str) -> Call[None]:
        return send("DELETE", f"/v1/tokens/{_segment(name)}")


def _image(name: str) -> str:
    return f"/v1/images/{_segment(name)}"
