"""accelerate launch launch/finetune_lot.py [--train FILE --eval FILE] [--model M] [--run DIR]"""

import sys

from dsprobe.cli import main

if __name__ == "__main__":
    main(["finetune", "lot", *sys.argv[1:]])
