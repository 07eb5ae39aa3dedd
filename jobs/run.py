"""`evenvoice run` as a Ray job. It takes the same arguments; docs/ray-jobs.md shows how to submit it."""

import sys

from evenvoice.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
