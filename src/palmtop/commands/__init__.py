"""Each command as a function, in a module of its name. Keyword arguments carry the options' names."""
