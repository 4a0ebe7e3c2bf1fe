"""The kernels. They keep their work in registers and read four values at a time, as the GPUs of phones prefer."""
