// usage: relax MIB SWEEPS    Each MPI rank smooths its own array, and all add up a residual.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc != 3) return 2;
    size_t count = ((size_t)atoi(argv[1]) << 20) / sizeof(double);
    double *cells = malloc(count * sizeof *cells), total = 0;
    if (!cells) return 1;
    for (size_t i = 0; i < count; i++) cells[i] = (double)(i % 7);
    for (int left = atoi(argv[2]); left > 0; left--) {
        for (size_t i = 1; i + 1 < count; i++) cells[i] = (cells[i - 1] + cells[i + 1]) / 2;
        MPI_Allreduce(&cells[count / 2], &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    printf("%g\n", total);
    free(cells);
    return MPI_Finalize();
}
