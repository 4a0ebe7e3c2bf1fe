"""What the GPU backends share: kernels written once, the plan that they compile to, and the hosts that replay it."""
