"""system.h stands in for the systems' own headers, so it must say what they say."""

import re

import pytest
from exports import HEADERS, check_with_headers

from palmtop.exporting.toolchain import C_SOURCES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("triple", HEADERS)
def test_constants_and_sizes(tmp_path, triple):
    other_branch = r"#else.*?#endif" if "apple" in triple else r"#ifdef __APPLE__.*?#else"
    text = re.sub(other_branch, "", (C_SOURCES / "system.h").read_text(), count=1, flags=re.DOTALL)
    claims = [f"{name} == {value}" for name, value in re.findall(r"([A-Z_]+) = (\w+)", text)]
    assert len(claims) > 12
    claims += [f"sizeof(pthread_{kind}_t) <= 64" for kind in ("mutex", "cond")]
    claims += ["sizeof(pthread_t) == 8", "sizeof(off_t) == 8", "sizeof(struct timespec) == 16"]
    headers = ("dlfcn", "fcntl", "pthread", "sys/mman", "time", "unistd")
    lines = *(f"#include <{name}.h>" for name in headers), *(f'_Static_assert({x}, "");' for x in claims)
    (tmp_path / "claims.c").write_text("\n".join(lines))
    check_with_headers(triple, "-D_GNU_SOURCE", tmp_path / "claims.c")
