"""Reaches Linux boards and computers through the `ssh` program, with the user's own ssh configuration."""

import re
import shlex
import shutil
from pathlib import Path

from palmtop.errors import DeviceError, SettingsError

OPTIONS = (
    "BatchMode=yes",  # Fail instead of asking for a password.
    "ConnectTimeout=30",
    "ServerAliveInterval=10",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",  # Several connections are open at once, and would fight over the ports.
)
# Only these characters are allowed, because ssh may pass the user and host to a shell as part of a ProxyCommand.
DESTINATION = re.compile(r"\w[\w.@:/%+\[\]-]*")


class Ssh:
    """The `Transport` to `host`: a name from ~/.ssh/config, `user@address` or `ssh://user@address:port`."""

    folder = '"${XDG_CACHE_HOME:-$HOME/.cache}/palmtop-device"'  # /tmp may be small, or forbid programs.

    def __init__(self, host: str) -> None:
        if not DESTINATION.fullmatch(host):
            raise SettingsError(f"{host!r} is not a host. Use ssh:HOST, ssh:USER@HOST or ssh:ssh://USER@HOST:PORT.")
        if not shutil.which("ssh"):
            raise DeviceError("A board is reached through ssh, which is not on the PATH. Install OpenSSH's client.")
        self.device = f"ssh:{host}"
        self._host = host
        self._ssh = ["ssh", "-T", *(f"-o{option}" for option in OPTIONS), "--", host]

    def shell_command(self) -> list[str]:
        return [*self._ssh, "sh"]  # The login shell need not be a POSIX one.

    def push_command(self, source: Path, destination: str) -> list[str]:
        return [*self._ssh, f"cat > {shlex.quote(destination)}"]

    def remedy(self, error_text: str) -> str:
        if "Host key verification failed" in error_text:
            return f"Run `ssh {self._host}` once and check its key."
        if "Permission denied (" in error_text:
            return f"palmtop cannot type a password. Run `ssh-copy-id {self._host}`, or `ssh-add` to unlock your key."
        return f"Check that it is on, and that `ssh {self._host}` logs in without asking anything."
