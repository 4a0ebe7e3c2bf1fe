"""The CPU backend, which compiles a whole model into one function over its weights and an arena."""
