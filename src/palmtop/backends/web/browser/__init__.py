"""What the backends that run in a browser share.

Each one compiles a model to plain data, and has a browser runtime in its `js` folder that runs that data in a page.
`runtime/model.js` says what a browser runtime must define. Compiling needs no browser, so the same build is run,
measured and exported.
"""
