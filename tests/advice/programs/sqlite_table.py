"""usage: sqlite_table.py create FILE MIB | look-up FILE THOUSANDS    SQLite reads with pread, and maps nothing."""

import random
import sqlite3
import sys

from work import rounds

action, path, amount = sys.argv[1], sys.argv[2], int(sys.argv[3])
table = sqlite3.connect(path)
if action == "create":
    # Large pages keep the cold start short. Sixty-four of these rows fill one.
    table.executescript("pragma page_size = 65536; create table rows (id integer primary key, value blob)")
    table.executemany("insert into rows values (?, randomblob(1010))", ((key,) for key in range(amount * 1024)))
    table.commit()
else:
    (count,) = table.execute("select max(id) + 1 from rows").fetchone()
    for _ in rounds(amount * 10):
        for _ in range(100):
            assert table.execute("select value from rows where id = ?", (random.randrange(count),)).fetchone()
