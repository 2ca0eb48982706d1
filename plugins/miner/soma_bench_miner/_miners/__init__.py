"""The reference miners. Each is one file that imports nothing from this project.

Stored runs hold a hash of each file. Before changing a byte of a released one, add its hash to its
`earlier_versions` in `plugin.py`, or those runs cannot be resumed.
"""
