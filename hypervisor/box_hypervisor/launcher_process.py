"""The helper process that makes network namespaces and starts VMs in them.

Only a single-threaded process can enter a user namespace, so the service cannot do this itself. For each
socket that the service sends, a forked child serves one request on it. The helper ends with the service.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

from pyroute2 import IPRoute

from box_hypervisor.launcher import FIRST_SOCKET_FD, MAX_MESSAGE, TAP_FD
from box_hypervisor.network.namespace import DNS_PORT, GATEWAY, GATEWAY_MAC, RELAY_PORT

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
TUNSETIFF = 0x400454CA
IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x2, 0x1000, 0x4000

RULES = f"""
table ip box {{
    chain redirect_to_service {{
        type nat hook prerouting priority dstnat
        meta l4proto tcp redirect to :{RELAY_PORT}
        udp dport {DNS_PORT} redirect to :{DNS_PORT}
    }}
}}
"""

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, action: str) -> None:
    if result < 0:
        raise OSError(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def create_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if uid != 0:
        check(libc.unshare(CLONE_NEWUSER), "create a user namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    check(libc.unshare(CLONE_NEWNET), "create a network namespace")
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"tap0", IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    os.dup2(tap, TAP_FD)
    with IPRoute() as routes:
        index = socket.if_nametoindex("tap0")
        routes.link("set", index=index, address=GATEWAY_MAC, state="up")
        routes.addr("add", index=index, address=GATEWAY, prefixlen=24)
    loaded = subprocess.run(["nft", "-f", "-"], input=RULES, capture_output=True, text=True)
    if loaded.returncode != 0:
        raise OSError(f"nft refused the rules: {loaded.stderr.strip()}")


def join_namespace(pid: int) -> None:
    for kind in ("user", "net"):
        if os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}"):
            check(libc.setns(os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY), 0), "join a VM's namespace")


def send_listeners(channel: socket.socket) -> None:
    with (
        socket.create_server((GATEWAY, RELAY_PORT), backlog=1024) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as dns,
    ):
        dns.bind((GATEWAY, DNS_PORT))
        socket.send_fds(channel, [json.dumps({"pid": os.getpid()}).encode()], [tcp.fileno(), dns.fileno()])


def become_vm(channel: socket.socket) -> None:
    message = channel.recv(MAX_MESSAGE)
    if not message:
        return
    command = json.loads(message)
    os.setsid()
    os.chdir(command["folder"])
    # Listening before the VM starts lets the service connect without polling.
    for fd, name in enumerate(command["sockets"], FIRST_SOCKET_FD):
        Path(name).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(name)
        listener.listen()
        os.dup2(listener.fileno(), fd)
    log = os.open(command["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    for fd in (1, 2):
        os.dup2(log, fd)
    os.execve(command["argv"][0], command["argv"], {})  # Closes the channel, which tells of success.


def serve(channel: socket.socket) -> None:
    try:
        if pid := json.loads(channel.recv(MAX_MESSAGE))["join"]:
            join_namespace(pid)
            send_listeners(channel)
        else:
            create_namespace()
            send_listeners(channel)
            become_vm(channel)
    except Exception as error:
        channel.send(json.dumps({"error": str(error)}).encode())


def main() -> None:
    service = socket.socket(fileno=int(sys.argv[1]))
    service.set_inheritable(False)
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
