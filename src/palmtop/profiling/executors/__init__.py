"""An executor compiles models for one device and measures them there: this machine, a phone, a board or a browser.

`executor` defines what they all do, `selection` opens the right one, and `session` puts a model and its inputs on one.
"""
