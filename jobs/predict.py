"""`evenvoice predict` as a Ray job. It takes the same arguments; docs/ray-jobs.md shows how to submit it."""

import sys

from evenvoice.cli import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
