"""`python -m tinylip` is the `tinylip` command."""

from tinylip.cli import main

if __name__ == "__main__":
    main()
