"""usage: matrices.py ROUNDS    Multiplies matrices, three of 32 MiB, on as many threads as BLAS takes."""

import sys

import numpy  # type: ignore[import-not-found]
from work import rounds

left, right, product = (numpy.full((2048, 2048), 0.5) for _ in range(3))
for _ in rounds(int(sys.argv[1])):
    numpy.matmul(left, right, out=product)
