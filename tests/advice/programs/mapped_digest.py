"""usage: mapped_digest.py FILE    Maps the file, and reads it once from start to end."""

import hashlib
import mmap
import sys

with open(sys.argv[1], "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
    print(hashlib.sha3_512(pages).hexdigest())
