#!/bin/sh
set -eu
offer=$(vastai search offers 'num_gpus=1' --raw | sed -n 's/^ *"id": \([0-9]*\).*/\1/p' | head -1)
vastai create instance "$offer" --image pytorch/pytorch --label trainer
