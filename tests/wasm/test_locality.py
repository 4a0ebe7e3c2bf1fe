from functools import partial

import pytest
from locality import check_locality

import palmtop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("browser")]


def test_an_input_changes_only_the_outputs_that_read_it():
    check_locality(partial(palmtop.compile, backend="wasm"), count=4, seed=1)
