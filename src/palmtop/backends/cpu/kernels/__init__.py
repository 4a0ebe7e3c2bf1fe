"""The kernel generators. Each is a frozen dataclass whose `emit` writes the code of one task: see `base.Kernel`.

Matrix products are built in three layers: `k_loop` is the inner loop, `microkernel` wraps it in a function for one
register tile, and `gemm` adds the cache blocking. `matmul`, `im2col`, `indirect`, `stem`, `winograd` and `attention`
reuse those layers, and `gemv` replaces them where there are too few rows. Depthwise convolution and pooling are in
`direct`. Elementwise ops, copies and gathers of any shape are in `strided`.
"""
