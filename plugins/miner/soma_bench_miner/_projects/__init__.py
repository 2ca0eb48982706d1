"""Miners that are more than one file: folders, packages and installed packages."""
