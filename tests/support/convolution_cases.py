"""Convolutions that take the CPU backend's special kernels, for each instruction set to run."""

from op_cases import BATCH, LENGTH, OTHER

from palmtop.graph import ops

THREE = (3, 1, 1, 1, 1)


def windows_read_in_place(case):
    """One has more weights than a block holds, and one has places that read only padding."""
    x, deep = case.input(BATCH, LENGTH, OTHER, 34), case.input(BATCH, LENGTH, 9, 200)
    layers = [
        case.conv(x, 70, THREE),
        case.conv(x, 40, (5, 2, 1, 3, 1), (3, 1, 2, 2, 2), groups=2),
        case.conv(x, 9, (2, 1, 1, 3, 4)),
        case.conv(deep, 64, THREE),
    ]
    return [*layers, ops.add(case.conv(x, 34, THREE), x)]


def narrow_groups(case):
    """By their groups, and the channels that each reads and gives."""
    shapes = [(9, 4, 4), (5, 8, 8), (11, 1, 2), (21, 2, 1), (7, 3, 2), (3, 5, 8)]
    images = [case.input(BATCH, LENGTH, OTHER, groups * inputs) for groups, inputs, _ in shapes]
    return [
        case.conv(x, groups * results, (3, 1 + number % 2, 1, 1, 1), groups=groups)
        for number, (x, (groups, _, results)) in enumerate(zip(images, shapes, strict=True))
    ]
