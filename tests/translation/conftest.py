from support.rock import rock  # noqa: F401 (a fixture)
