"""`python -m lowerlens` is the `lowerlens` command."""

from lowerlens.cli import main

main(prog_name="lowerlens")
