from functools import partial

import pytest
from locality import check_locality

import palmtop


@pytest.mark.slow
def test_an_input_changes_only_the_outputs_that_read_it(backend):
    check_locality(partial(palmtop.compile, backend=backend), count=4, seed=2)
