"""Arithmetic on sizes, and Resize, through the Android library and its C shell."""

import pytest
from nnapi_stand_in import link
from size_models import check_sizes_on

pytestmark = pytest.mark.slow


def test_sizes_match_numpy(nnapi, tmp_path):
    def runner(graph):
        library = link(graph, tmp_path)
        return lambda feed: nnapi.run(library, feed).outputs[0]

    check_sizes_on(runner)
