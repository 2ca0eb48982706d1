"""`python -m soma_bench`."""

from soma_bench._cli.app import main

main()
