"""Android's Neural Networks API. The graph is lowered here, and the runtime in `native` replays it on the phone."""
