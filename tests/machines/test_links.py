"""The real adb and ssh: their failures, and the files that palmtop keeps on a device."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from stand_ins.fixtures import put_on_path, wait_until

from palmtop.errors import DeviceError, SettingsError
from palmtop.machines import adb, shell, store
from palmtop.machines.link import connect
from palmtop.machines.store import Store, content_name

pytestmark = [pytest.mark.shared, pytest.mark.slow]


@pytest.fixture
def phone(plug_in):
    phone = plug_in()
    phone.folder = phone.path("/data/local/tmp/palmtop")
    return phone


@pytest.fixture(params=["phone", "board"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def files(tmp_path):
    def make(*seeds, size=300_000):
        paths = [tmp_path / f"-it's file {seed}" for seed in seeds]
        for seed, path in zip(seeds, paths, strict=True):
            path.write_bytes(random.Random(seed).randbytes(size))
        return {content_name(path): path for path in paths}

    return make


def provide(device, files):
    with connect(device.device) as link:
        Store(link).provide(list(files.values()), progress=len)


def test_scripts_and_their_failures(device):
    with connect(device.device) as link:
        assert link.run("echo 'a  \"b\"'; echo; cat") == 'a  "b"\n\n'
        with pytest.raises(DeviceError, match=f"failed on {device.device}: .*No such file"):
            link.run("cat no-such-file")
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(link.run, map("echo {}".format, range(20)))) == [f"{n}\n" for n in range(20)]


def test_closing_a_link_frees_the_thread_that_waits_and_ends_its_program(device, tmp_path):
    link = connect(device.device)
    lines = link.stream(f"echo started; cat; echo >{tmp_path}/ended")
    assert next(lines) == "started"
    threading.Timer(0.1, link.close).start()
    with pytest.raises(DeviceError):
        next(lines)
    wait_until((tmp_path / "ended").exists)


def test_files_arrive_whole_and_the_run_is_cleared(device, files):
    wanted = files(1, 2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(provide, [device] * 2, [wanted] * 2))
    assert all((device.folder / "files" / name).read_bytes() == path.read_bytes() for name, path in wanted.items())
    assert not list((device.folder / "runs").iterdir())
    assert device.folder.stat().st_mode & 0o077 == 0


def test_only_what_changed_is_pushed(phone, files):
    provide(phone, files(1, 2))
    provide(phone, files(2, 3))
    assert len(phone.pushed) == 3
    os.truncate(phone.folder / "files" / next(iter(files(2))), 10)  # as after a power cut
    provide(phone, files(1, 2, 3))
    assert len(phone.pushed) == 4


def test_half_a_file_is_never_used(phone, files):
    phone.on_push = lambda size: size > 100_000 and phone.unplug()
    with pytest.raises(DeviceError, match=r"Cannot copy a file to adb:.* Check its cable"):
        provide(phone, files(1, size=3_000_000))
    wait_until(lambda: not list(phone.folder.glob("*/*")))


def test_what_a_killed_shell_left_is_cleared_by_the_next_run(phone):
    with connect(phone.device) as link:
        left = phone.path(Store(link).run_folder)
        phone.processes[0].kill()
        phone.processes[0].wait()
    assert left.exists()
    provide(phone, {})
    assert not left.exists()


def test_the_oldest_files_make_way_unless_in_use(phone, files, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 1_000_000)
    with connect(phone.device) as other:
        Store(other).provide(list(files(1).values()), progress=len)
        provide(phone, files(2, 3))
        for age, name in enumerate(files(1, 2, 3)):
            os.utime(phone.folder / "files" / name, (age, age))
        provide(phone, files(4))
    assert {path.name for path in (phone.folder / "files").iterdir()} == set(files(1, 3, 4))


def test_inputs_are_sent_once_and_do_not_stay(phone, files, monkeypatch):
    monkeypatch.setattr(store, "MAX_TEMPORARY_BYTES", 700_000)
    first, second, third = files(1, 2, 3).values()
    (small,) = files(4, size=1000).values()
    with connect(phone.device) as link:
        lent = [phone.path(path) for path in map(Store(link).provide_temporary, [first, second, first, third, small])]
        assert (len(phone.pushed), [path.exists() for path in lent]) == (3, [True, False, True, True, True])
        assert lent[-1].read_bytes() == small.read_bytes()
    assert not list(phone.folder.glob("*/*"))


def test_a_full_phone(phone, files):
    phone.push_error = "write failed: No space left on device"
    with pytest.raises(DeviceError, match=r"is full. Free some space"):
        provide(phone, files(1))
    phone.answer(
        "df -Pk .", "Filesystem 1024-blocks Used Available Capacity Mounted on\n/dev/dm-5 9000 6952 2048 99% /data\n"
    )
    with pytest.raises(DeviceError, match="is full: this needs 64 MB, and 2 MB is free"):
        provide(phone, files(1))
    assert len(phone.pushed) == 1


def test_choosing_a_phone(plug_in, monkeypatch):
    with pytest.raises(DeviceError, match="No phone is attached"):
        connect("adb")
    locked = plug_in(authorised=False)
    with pytest.raises(DeviceError, match="accept the prompt"):
        connect("adb")
    first = plug_in()
    with connect("adb") as link:
        assert link.device == first.device
    second = plug_in("nexus-5x")
    assert set(adb.attached()) == {
        (locked.serial, "unauthorized", ""),
        (first.serial, "device", "pixel 8"),
        (second.serial, "device", "nexus 5x"),
    }
    with pytest.raises(DeviceError, match="Several phones are attached"):
        connect("adb")
    with pytest.raises(DeviceError, match=f"adb:--help is not attached. These are: .*{second.serial}"):
        connect("adb:--help")
    monkeypatch.setenv("ANDROID_SERIAL", second.serial)
    with connect("adb") as link:
        assert link.device == second.device


def test_an_unplugged_phone(phone):
    with connect(phone.device) as link:
        link.run("true")
        phone.unplug()
        with pytest.raises(DeviceError, match=r"connection to adb:.* was lost"):
            link.run("true")
    wait_until(lambda: adb.attached()[0].state != "device")
    with pytest.raises(DeviceError, match="It is offline"):
        connect(phone.device)


def test_a_phone_that_falls_silent(phone, monkeypatch):
    with connect(phone.device) as link, closing(link.stream("echo started; cat")) as lines:
        link.run("true")
        next(lines)
        for process in phone.processes:
            process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(shell, "CHECK_EVERY_SECONDS", 0.05)
        monkeypatch.setattr(shell, "ANSWER_SECONDS", 0.2)
        with pytest.raises(DeviceError, match="has been silent"):
            next(lines)


def test_listings_with_spaces():
    listing = """* daemon started successfully
List of devices attached
adb-R5-x (2)._adb-tls-connect._tcp device product:a model:SM_A526B device:a transport_id:3
0A1B  no permissions (user in plugdev group; are your udev rules wrong?); see [http://d.android.com] usb:1-2
"""
    wireless, forbidden = adb.parse_listing(listing)
    assert wireless == ("adb-R5-x (2)._adb-tls-connect._tcp", "device", "SM A526B")
    assert "udev rule" in forbidden.problem


def test_adb_missing_or_without_its_server(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert adb.attached() == []
    with pytest.raises(DeviceError, match=r"not on the PATH. Install"):
        connect("adb")
    put_on_path(monkeypatch, tmp_path, "adb", "echo cannot start server on remote host >&2; exit 1")
    with pytest.raises(DeviceError, match=r"cannot list devices \(cannot start server"):
        adb.attached()


@pytest.mark.parametrize(("host", "remedy"), [("stranger", "ssh-copy-id stranger"), ("unknown-key", "check its key")])
def test_ssh_never_asks(board, host, remedy):
    with pytest.raises(DeviceError, match=f"Cannot reach ssh:{host} .*{remedy}"), connect(f"ssh:{host}") as link:
        link.run("true")


@pytest.mark.parametrize("device", ["ssh:-V", "ssh:", "ssh", "ssh:a b", "ssh:a;b", "adb:", "usb:1", ""])
def test_what_is_not_a_device(board, device):
    with pytest.raises(SettingsError, match="ssh:HOST"):
        connect(device)
