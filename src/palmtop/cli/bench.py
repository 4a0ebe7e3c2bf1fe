"""`palmtop bench`."""

from typing import Any

import click

from palmtop.cli import options
from palmtop.cli.running import run_and_present


@click.command()
@click.argument("cases", nargs=-1)
@options.shared("platform", "backend", "accelerator", "option", "precision", "threads")
@options.device
@options.option(
    "-i", "--iterations", type=options.POSITIVE, metavar="N", show_default="0.2 s of them", help="Timed runs a case."
)
@options.output()
def bench(**flags: Any) -> None:
    """Time kernels against the measured limits of the device.

    CASES are groups, ops, or ops with sizes of your own. Without any, all the groups run.

    \b
      matmul       matmul:MxKxN[,batch=N]  linear:MxKxN (constant weights)
      conv2d       conv2d:HxWxC[,filters=N][,kernel=N][,stride=N][,batch=N]  depthwise:HxWxC[,...]
      elementwise  add:SHAPE  sub  mul  div
      reduction    sum:SHAPE[,axis=N]  mean  max  min
      activation   relu:SHAPE  gelu  swish  tanh  sigmoid
      bandwidth    only the limits: arithmetic, each cache, and memory

    For example: palmtop bench matmul gelu:128x3072 conv2d:56x56x64,kernel=1
    """
    from palmtop.commands.bench import bench

    record = run_and_present(bench, **flags)
    if any(case.outcome == "wrong" for case in record.cases):
        raise click.ClickException("A result was wrong. Please report this, with the summary above.")
    if record.cases and not any(case.figures for case in record.cases):
        raise click.ClickException("None of these cases can run with these settings.")
