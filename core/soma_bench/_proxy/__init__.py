"""The metering proxy. `pipeline` has the path of one model call, and names every other part."""
