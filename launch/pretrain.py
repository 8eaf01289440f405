"""deepspeed launch/pretrain.py --deepspeed_config ds_configs/base.json [--recipe R] [--run DIR]"""

import sys

from dsprobe.cli import main

if __name__ == "__main__":
    main(["pretrain", *sys.argv[1:]])
