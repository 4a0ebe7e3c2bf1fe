"""The backends, which turn a graph into something that runs. `registry` lists them, and `compilation` drives them."""
