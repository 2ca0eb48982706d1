"""The metering proxy, through which every model call of an agent goes.

`server` takes the requests. Read `pipeline` first: it has the path of one call, and names the
module of each stage. What depends on the API is in `_wires`, and on the provider in `_providers`.
"""
