"""usage: lmdb_table.py create FILE MIB | look-up FILE THOUSANDS"""

import random
import sys

import lmdb  # type: ignore[import-not-found]
from work import MIB, rounds

action, path, amount = sys.argv[1], sys.argv[2], int(sys.argv[3])
if action == "create":
    # Four of these rows fill a page.
    with lmdb.open(path, map_size=2 * amount * MIB, subdir=False, lock=False) as table, table.begin(write=True) as rows:
        for key in range(amount * 1024):
            rows.put(key.to_bytes(8), random.randbytes(990), append=True)
else:
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as table, table.begin() as rows:
        count = table.stat()["entries"]
        for _ in rounds(amount * 10):
            assert all(rows.get(random.randrange(count).to_bytes(8)) for _ in range(100))
