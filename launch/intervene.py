"""deepspeed launch/intervene.py [--run DIR]"""

import sys

from dsprobe.cli import main

if __name__ == "__main__":
    main(["intervene", *sys.argv[1:]])
