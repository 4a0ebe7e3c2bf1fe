"""Apple's Core ML. A package can be written on any machine, but runs only on a Mac."""
