"""usage: epochs.py FOLDER EPOCHS    Reads every file in each epoch, shuffled, as a training loop does."""

import hashlib
import random
import sys
from pathlib import Path

from work import rounds

samples = list(Path(sys.argv[1]).iterdir())
for number in rounds(int(sys.argv[2]) * len(samples)):
    if number % len(samples) == 0:
        random.shuffle(samples)
    hashlib.sha512(samples[number % len(samples)].read_bytes())
