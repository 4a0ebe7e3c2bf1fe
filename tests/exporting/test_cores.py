"""The C that counts fast cores, on other machines' files. It must agree with palmtop.hardware."""

import json

import pytest
from exports import compile_c, output_of

from palmtop.exporting.library import api_defines
from palmtop.exporting.toolchain import C_SOURCES
from palmtop.hardware import linux

pytestmark = pytest.mark.slow

# Opens every file under the current folder, and may use the CPUs of the mask in its argument.
MAIN = """
#include "api.h"
static long allowed;
FILE *__real_fopen(const char *, const char *);
FILE *__wrap_fopen(const char *path, const char *mode) { return __real_fopen(path + 1, mode); }
int __wrap_sched_getaffinity(int process, size_t size, void *set) { return *(long *)set = allowed, 0; }
int main(int count, char **arguments) {
    allowed = strtol(arguments[1], NULL, 10);
    printf("%d %d", palmtop_count_cores().fast, palmtop_count_cores().usable);
    return 0;
}
"""


@pytest.fixture(scope="module")
def count(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cores")
    (folder / "main.c").write_text(MAIN)
    flags = [f"-I{C_SOURCES}", "-ffreestanding", "-Wl,--wrap=fopen,--wrap=sched_getaffinity"]
    flags += [f"-D{name}={value}" for name, value in api_defines().items()]
    compile_c(*flags, folder / "main.c", C_SOURCES / "cores.c", "-o", folder / "count")

    def count(files, allowed):
        root = tmp_path_factory.mktemp("root")
        for path, text in files.items():
            (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            (root / path[1:]).write_text(text)
        return tuple(map(int, output_of(folder / "count", str(sum(1 << cpu for cpu in allowed)), cwd=root).split()))

    return count


@pytest.mark.shared
def test_real_phones_and_boards(count, request):
    phones = request.config.rootpath.parent / "shared" / "phones"
    expected = json.loads((phones / "expected.json").read_text())
    captures = [path for path in sorted(phones.glob("*/cpuinfo.txt")) if path.parent.name in expected]
    assert len(captures) > 10
    for capture in captures:
        sysfs = capture.with_name("sysfs.json")
        files = (json.loads(sysfs.read_text()) if sysfs.exists() else {}) | {"/proc/cpuinfo": capture.read_text()}
        processor = linux.describe(lambda path, files=files: files.get(path, ""), "aarch64")
        online = expected[capture.parent.name]["online"] or processor.cpus
        for allowed in online, online[:3]:
            assert count(files, allowed) == (len(processor.fast_cpus(allowed)), len(allowed)), capture.parent.name


def test_second_hardware_threads_and_intel_efficiency_cores_are_left_out(count):
    files = {f"{linux.CPUS}/cpu{n}/topology/thread_siblings_list": f"{n & ~1}-{n | 1}\n" for n in range(6)}
    assert count(files | {"/sys/devices/cpu_atom/cpus": "6,7-9\n"}, range(1, 10)) == (3, 9)


@pytest.mark.parametrize(
    "files",
    [
        {"/sys/fs/cgroup/cpu.max": "250000 100000\n"},
        {
            "/proc/self/cgroup": "0::/a/b\n",
            "/sys/fs/cgroup/a/b/cpu.max": "max 1\n",
            "/sys/fs/cgroup/a/cpu.max": "2 1\n",
        },
        {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n", "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_a_container_s_quota(count, files):
    assert count(files, range(60)) == (2, 2)
