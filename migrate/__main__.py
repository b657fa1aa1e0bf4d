import os
import sys

if __name__ == "__main__":
    # `python -m` searches the working directory first, where an old repo may have its own click.py.
    if sys.path and sys.path[0] in ("", os.getcwd()):
        del sys.path[0]

    from migrate.cli import main

    main(prog_name="migrate")
