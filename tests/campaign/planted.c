/* An MPI program whose last rank has a hot spot. With `_exit` it ends without exit handlers. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile double sink;

void shared_work(void)
{
    for (int i = 0; i < 100000; i++)
        sink += i;
}

void hot_spot(void)
{
    for (int i = 0; i < 30000000; i++)
        sink += i;
}

int main(int count, char **words)
{
    int rank, ranks, one = 1, sum;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int step = 0; step < 3; step++) {
        shared_work();
        if (rank == ranks - 1)
            hot_spot();
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    if (count > 1 && !strcmp(words[1], "_exit"))
        _exit(0);
    return count > 1 && !strcmp(words[1], "fail") ? 7 : 0;
}
