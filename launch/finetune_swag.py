"""accelerate launch launch/finetune_swag.py [--train FILE --eval FILE] [--model M] [--run DIR]"""

import sys

from dsprobe.cli import main

if __name__ == "__main__":
    main(["finetune", "swag", *sys.argv[1:]])
