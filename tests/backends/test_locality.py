"""In fp32 an output depends only on the inputs that it reads, and a sum of zeros is zero."""

from functools import partial

import pytest
from locality import KINDS, check_locality

import palmtop


@pytest.mark.usefixtures("guards")
@pytest.mark.parametrize("kind", KINDS)
def test_an_input_changes_only_the_outputs_that_read_it(vector_width, kind):
    check_locality(partial(palmtop.compile, threads=2), count=10, kinds=[kind])
