"""Standard output is for the results alone, so it is set aside before any library can print there."""

import os

if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)
        from benchmarks.command import main

        main(results)
