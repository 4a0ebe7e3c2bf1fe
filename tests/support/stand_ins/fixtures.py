"""`plug_in` attaches stand-in phones to a private adb server, and `board` is a real sshd."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from stand_ins.phone import Phone, program

NO_SCANNING = {"ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0", "ADB_LOCAL_TRANSPORT_MAX_PORT": "0"}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def put_on_path(patch, folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    patch.setenv("PATH", str(folder), prepend=os.pathsep)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, port, log, **options):
    def listening():
        assert server.poll() is None, log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as server:
        try:
            wait_until(listening)
            yield
        finally:
            server.kill()


@pytest.fixture(scope="session", autouse=True)
def _no_real_devices(tmp_path_factory):
    """Keep the tests away from the user's own adb server and ssh configuration, and whatever lies behind them."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("no-devices")
        put_on_path(patch, folder, "adb", "echo List of devices attached")
        put_on_path(patch, folder, "ssh", "echo this test lacks the board fixture >&2; exit 255")
        patch.delenv("ANDROID_SERIAL", raising=False)
        yield


@pytest.fixture(scope="session")
def adb_server(tmp_path_factory):
    """The environment in which the real adb uses a private server."""
    home, port = tmp_path_factory.mktemp("adb"), free_port()
    environment = {"HOME": str(home), "TMPDIR": str(home), **NO_SCANNING}
    with serving([program("adb"), "-P", str(port), "nodaemon", "server"], port, home / "log", env=environment):
        yield {"ADB_SERVER_SOCKET": f"tcp:127.0.0.1:{port}", **NO_SCANNING}


@pytest.fixture(scope="session")
def android_system(tmp_path_factory):
    """The `system` of a phone that is to run programs."""
    from bionic import android_root

    return android_root(tmp_path_factory.mktemp("android"))


@pytest.fixture(scope="session")
def android_with_nnapi(tmp_path_factory):
    from bionic import android_root
    from nnapi_stand_in import build_stand_in

    root = android_root(tmp_path_factory.mktemp("android"))
    build_stand_in(root / "lib", "aarch64")
    return root


@pytest.fixture
def plug_in(adb_server, tmp_path_factory, monkeypatch):
    """`plug_in("pixel-8", cpu="cortex-a76")` gives an attached `Phone`. Pass its `device` to palmtop."""

    def adb(*arguments):
        subprocess.run([program("adb"), *arguments], env=adb_server, capture_output=True, timeout=120, check=False)

    def attach(name="pixel-8", **options):
        phone = cleanup.enter_context(closing(Phone(tmp_path_factory.mktemp("phone"), name, **options)))
        cleanup.callback(adb, "disconnect", phone.serial)
        adb("connect", phone.serial)
        return phone

    for name, value in adb_server.items():
        monkeypatch.setenv(name, value)
    put_on_path(monkeypatch, tmp_path_factory.mktemp("real-adb"), "adb", f'exec {program("adb")} "$@"')
    with ExitStack() as cleanup:
        yield attach


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    """The folder of a server with its own keys and port. Its `ssh_config` names three ways to try it."""
    folder, port = tmp_path_factory.mktemp("sshd"), free_port()
    for key in ("host", "user", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no
        SetEnv HOME={folder} "XDG_CACHE_HOME={folder}/a cache"
    """)
    (folder / "ssh_config").write_text(f"""
        Host stranger
            IdentityFile {folder}/stranger
        Host board unknown-key
            IdentityFile {folder}/user
        Host unknown-key
            UserKnownHostsFile none
        Host *
            HostName 127.0.0.1
            Port {port}
            User {getpass.getuser()}
            IdentityAgent none
            UserKnownHostsFile {folder}/known_hosts
            GlobalKnownHostsFile none
            KexAlgorithms curve25519-sha256
    """)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103  As root, sshd insists on this empty folder.
    with serving([program("sshd"), "-D", "-e", "-f", folder / "sshd_config"], port, folder / "log"):
        yield folder


@pytest.fixture
def board(sshd, monkeypatch):
    """This machine as `ssh:board`. ssh finds its configuration by the user's account, so a wrapper names ours."""
    (sshd / "bin").mkdir(exist_ok=True)
    put_on_path(monkeypatch, sshd / "bin", "ssh", f'exec {program("ssh")} -F {sshd}/ssh_config "$@"')
    return SimpleNamespace(device="ssh:board", folder=sshd / "a cache" / "palmtop-device")
