"""The reference miners. Each is one file that imports nothing from this project.

Stored runs hold a hash of each file, so changing a single byte stops those runs from resuming.
"""
