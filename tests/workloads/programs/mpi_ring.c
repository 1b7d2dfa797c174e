/* Each rank passes a buffer of 64 MiB round a ring, through MPI's own shared memory. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BYTES = 64 << 20, ROUNDS = 4 };

int main(int count, char **words)
{
    int rank, ranks;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    char *sent = malloc(BYTES), *received = malloc(BYTES);
    if (!sent || !received)
        abort();
    memset(sent, rank + 1, BYTES);
    for (int round = 0; round < ROUNDS; round++)
        MPI_Sendrecv(sent, BYTES, MPI_CHAR, (rank + 1) % ranks, 0, received, BYTES, MPI_CHAR,
                     (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    sleep(2);

    free(sent);
    free(received);
    return MPI_Finalize();
}
