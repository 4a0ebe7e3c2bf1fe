"""The browser's Web Neural Network API. The graph is lowered here, and `js` replays it in the page for each shape."""
