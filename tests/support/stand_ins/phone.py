"""A stand-in Android phone: a capture from ../shared/phones behind Android's own shell (mksh) and tools (toybox).

Nothing here needs root. So the phone's absolute paths are moved into a folder by rewriting the scripts that it is
sent, and a program that a script starts with `exec /PATH` is handed to qemu.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from stand_ins.adbd import Connection, spawn

CAPTURES = Path(__file__).parents[4] / "shared" / "phones"
OWN_PATHS = re.compile(r"(?<![\w/.-])(?=/(?:sys|proc|data|etc|lib)/)")
REAL_PATH = f"{os.environ['PATH']}:/usr/sbin"  # before the fixtures put anything in front
TOOLS = "base64 cat chmod df echo ls mkdir mv rm sleep stat tail touch true"

# The captures hold none of these. They are made up, in the layouts that Android uses.
MEMINFO = "MemTotal:        7680000 kB\nMemFree:          512000 kB\nMemAvailable:    3072000 kB\n"
FEATURES = "feature:reqGlEsVersion=0x30002\nfeature:android.hardware.vulkan.version=4206592\n"
OPENGL_ES = "[ro.opengles.version]: [196610]\n"


@cache
def program(name):
    path = shutil.which(name, path=REAL_PATH)
    assert path, f"The tests need {name}."
    return path


class Phone:
    """Serves the capture called `name` on a loopback port. `cpu` is the core that qemu imitates.

    `system` is the root in which qemu finds Android's loader and libraries, and `environment` reaches the programs.
    """

    def __init__(self, folder, name="pixel-8", *, system=None, cpu="max", environment=None, authorised=True):
        self.root, self.system, self.cpu, self.authorised = folder, system, cpu, authorised
        self.environment = environment or {}
        self.pushed, self.push_error, self.processes, self.peers, self.plugged = [], "", [], [], True
        self.reversed = {}  # the listeners of `adb reverse`
        self.on_push = self.on_output = lambda _: None
        self._furnish(CAPTURES / name)
        self.banner = f"device::ro.product.model={name};features=shell_v2"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.serial = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.device = f"adb:{self.serial}"
        spawn(self._listen)

    def path(self, path):
        """Where the phone's absolute `path` really is."""
        return self.root / path.lstrip("/")

    def write(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)

    def answer(self, command, text):
        """From now on `command`, such as `dumpsys battery`, prints `text`."""
        self.write(f"/answers/{command}", text)
        tool = self.path(f"/bin/{command.split()[0]}")
        tool.unlink(missing_ok=True)
        tool.write_text(f'#!{program("mksh")}\nset -- {tool.name} "$@"; exec cat "{self.root}/answers/$*"\n')
        tool.chmod(0o755)

    def unplug(self):
        self.plugged = False
        for peer in self.peers:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.unplug()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, 9)

    def start(self, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = {**self.environment, "PATH": str(self.path("/bin"))}
        arguments = [program("mksh"), "-c", self.inwards(command)]
        self.processes.append(
            process := subprocess.Popen(arguments, cwd=self.root, env=environment, start_new_session=True, **pipes)
        )
        return process

    def inwards(self, script):
        qemu = shlex.join([program("qemu-aarch64"), "-cpu", self.cpu, "-L", str(self.system)])
        return OWN_PATHS.sub(str(self.root), script).replace(f"exec {self.root}/", f"exec {qemu} {self.root}/")

    def outwards(self, printed):
        self.on_output(printed)
        return printed.replace(bytes(self.root), b"")

    def _listen(self):
        while True:
            peer = self._listener.accept()[0]
            if self.plugged:
                self.peers.append(peer)
                spawn(Connection(self, peer).serve)
            else:
                peer.close()

    def _furnish(self, capture):
        for folder in ("/bin", "/data/local/tmp"):
            self.path(folder).mkdir(parents=True)
        for tool in TOOLS.split():
            self.path(f"/bin/{tool}").symlink_to(program("toybox"))
        self.path("/bin/sh").symlink_to(program("mksh"))
        files = {"/proc/cpuinfo": (capture / "cpuinfo.txt").read_text(), "/proc/meminfo": MEMINFO}
        answers = {"uname -sm": "Linux aarch64\n", "uname -n": "localhost\n"}
        if (capture / "getprop.txt").exists():  # The others are captures of Linux.
            files |= json.loads((capture / "sysfs.json").read_text())
            answers |= {"getprop": (capture / "getprop.txt").read_text() + OPENGL_ES, "pm list features": FEATURES}
            for service in ("battery", "thermalservice"):
                answers[f"dumpsys {service}"] = (CAPTURES / "constructed" / f"dumpsys-{service}.txt").read_text()
        for path, text in files.items():
            self.write(path, text)
        for command, text in answers.items():
            self.answer(command, text)
