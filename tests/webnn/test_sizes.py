"""Arithmetic on sizes, and Resize, in a real browser."""

from contextlib import ExitStack

import pytest
from size_models import check_sizes_on

from palmtop.backends.compilation import compile_graph
from palmtop.backends.settings import Settings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("page")]


def test_sizes_match_numpy():
    with ExitStack() as models:
        check_sizes_on(lambda graph: models.enter_context(compile_graph(graph, Settings("webnn"))).run)
