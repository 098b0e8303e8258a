"""The helper process that makes namespaces and starts VMs in them.

Only a single-threaded process can enter a user namespace, so the service cannot do this itself. For each
socket that the service sends, a forked child serves one request on it. The helper ends with the service.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import msgspec
from pyroute2 import IPRoute

from box_hypervisor import jail, linux
from box_hypervisor.launcher import (
    FIRST_FILE_FD,
    FIRST_SOCKET_FD,
    MAX_MESSAGE,
    TAP_FD,
    Answer,
    Command,
    Create,
    Extend,
    Join,
    Narrow,
    Request,
    Widen,
)
from box_hypervisor.network import handshakes
from box_hypervisor.network.namespace import DNS_PORT, GATEWAY, GATEWAY_MAC, RELAY_PORT, TAP, Listeners

TUNSETIFF, TUNSETPERSIST = 0x400454CA, 0x400454CB
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x2, 0x1000, 0x4000

RULES = f"""
table ip box
delete table ip box
table ip box {{
    chain redirect_to_service {{
        type nat hook prerouting priority dstnat
        meta l4proto tcp redirect to :{RELAY_PORT}
        udp dport {DNS_PORT} redirect to :{DNS_PORT}
    }}
    chain let_in_by_service {{
        type nat hook output priority -100
        meta l4proto tcp dnat to {GATEWAY}:{RELAY_PORT}
    }}
}}
"""

# Made once, and not in every child.
REQUESTS: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)
COMMANDS = msgspec.json.Decoder(Command)


def create_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if uid != 0:
        linux.unshare(linux.CLONE_NEWUSER, "a user namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    linux.unshare(linux.CLONE_NEWNET, "a network namespace")
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", TAP.encode(), IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    # It then goes with its namespace, in the background. Otherwise the VM's exit waits for the kernel.
    fcntl.ioctl(tap, TUNSETPERSIST, 1)
    os.dup2(tap, TAP_FD)
    with IPRoute() as routes:
        index = socket.if_nametoindex(TAP)
        routes.link("set", index=index, address=GATEWAY_MAC, state="up")
        routes.addr("add", index=index, address=GATEWAY, prefixlen=24)


def load_rules() -> None:
    """In place of any that an earlier version loaded."""
    with IPRoute() as routes:
        routes.link("set", index=socket.if_nametoindex("lo"), state="up")
    loaded = subprocess.run(["nft", "-f", "-"], input=RULES, capture_output=True, text=True)
    if loaded.returncode != 0:
        raise OSError(f"nft refused the rules: {loaded.stderr.strip()}")


def become_process_one() -> int:
    """Carries on in a child, the first of a new PID namespace. Returns its id on the host."""
    linux.unshare(linux.CLONE_NEWPID, "a PID namespace")
    if os.fork():
        os._exit(0)
    return int(os.readlink("/proc/self"))


def send_listeners(channel: socket.socket, pid: int) -> None:
    with (
        socket.create_server((GATEWAY, RELAY_PORT), backlog=1024) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as dns,
    ):
        dns.bind((GATEWAY, DNS_PORT))
        with contextlib.closing(Listeners(tcp, dns, *handshakes.open_sockets(tcp))) as listeners:
            socket.send_fds(
                channel, [msgspec.json.encode(Answer(pid))], [each.fileno() for each in listeners]
            )


def become_vm(channel: socket.socket, account: jail.Account | None) -> None:
    message = channel.recv(MAX_MESSAGE)
    if not message:
        return
    command = COMMANDS.decode(message)
    os.setsid()
    os.chdir(command.folder)
    # Listening before the VM starts lets the service connect without polling.
    for fd, name in enumerate(command.sockets, FIRST_SOCKET_FD):
        Path(name).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(name)
        listener.listen()
        os.dup2(listener.fileno(), fd)
    for fd, path in enumerate(command.files, FIRST_FILE_FD):
        os.dup2(os.open(path, os.O_RDONLY), fd)
    console = os.open(command.console, os.O_WRONLY | os.O_NONBLOCK)
    for fd in (1, 2):
        os.dup2(console, fd)
    jail.enter(command.view, account)
    os.execve(command.argv[0], list(command.argv), {})  # Closes the channel, which tells of success.


def serve(channel: socket.socket) -> None:
    try:
        match REQUESTS.decode(channel.recv(MAX_MESSAGE)):
            case Create():
                is_root = os.geteuid() == 0  # In a user namespace, anyone is.
                create_namespace()
                load_rules()
                pid = become_process_one()
                send_listeners(channel, pid)
                become_vm(channel, jail.account_for(pid) if is_root else None)
            case Join(pid):
                linux.join_namespaces(pid, "user", "net")
                load_rules()
                send_listeners(channel, pid)
            case Extend(pid, view):
                jail.extend(pid, view)
                channel.send(msgspec.json.encode(Answer()))
            case Widen(pid, view):
                jail.widen(pid, view)
                channel.send(msgspec.json.encode(Answer()))
            case Narrow(pid, view):
                jail.narrow(pid, view)
                channel.send(msgspec.json.encode(Answer()))
    except Exception as error:
        channel.send(msgspec.json.encode(Answer(error=str(error))))


def main() -> None:
    service = socket.socket(fileno=int(sys.argv[1]))
    service.set_inheritable(False)
    linux.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the VMs.
    while fds := socket.recv_fds(service, 1, 1)[1]:
        with socket.socket(fileno=fds[0]) as channel:
            channel.set_inheritable(False)
            if os.fork() == 0:
                try:
                    service.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    serve(channel)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main()
