"""`soma-bench merge`: one ordinary run folder from the folders of several runs."""
