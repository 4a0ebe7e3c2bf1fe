"""Phones and boards for the real adb and ssh to talk to, on loopback."""
