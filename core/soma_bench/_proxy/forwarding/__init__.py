"""The two ends of a compressor that is a server.

    agent -> inlet -> the forwarder -> outlet -> pipeline -> the provider

The `inlet` passes the agent's requests on by `relay`, and the `outlet` is where the forwarder
reaches the meter, which is the ordinary pipeline. One request of the agent's may become none there,
or several. `pairing` finds which belong together, by the rules in `matching`, and records them
with their `difference`.
"""
