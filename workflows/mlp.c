/* Data-parallel training of a perceptron with one hidden layer, in C with MPI.
 *
 *     mpicc -O1 -pg -fno-inline -o mlp mlp.c -lm
 *     mpiexec -n 2 ./mlp [--version plain|fast] [--steps N]
 *
 * The two versions differ in one function and print the same loss, up to rounding.
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INPUTS = 1024, HIDDEN = 512, BATCH = 32 };
static const float LEARNING_RATE = 0.002f;

typedef struct {
    float hidden[INPUTS][HIDDEN];
    float output[HIDDEN];
} Weights;
enum { WEIGHTS = sizeof(Weights) / sizeof(float) };

static Weights weights, gradient, total;
static float inputs[BATCH][INPUTS], targets[BATCH], activations[BATCH][HIDDEN], errors[BATCH];

/* Uniform in [-1, 1), and the same on every machine. */
static inline __attribute__((always_inline)) float uniform(unsigned *state)
{
    *state = *state * 1664525u + 1013904223u;
    return (float)(*state >> 8) / (1 << 23) - 1;
}

void initialise(void)
{
    unsigned state = 1;
    for (int i = 0; i < INPUTS; i++)
        for (int h = 0; h < HIDDEN; h++)
            weights.hidden[i][h] = uniform(&state) / sqrtf(INPUTS);
    for (int h = 0; h < HIDDEN; h++)
        weights.output[h] = uniform(&state) / sqrtf(HIDDEN);
}

void load_batch(unsigned *state)
{
    for (int b = 0; b < BATCH; b++) {
        for (int i = 0; i < INPUTS; i++)
            inputs[b][i] = uniform(state);
        targets[b] = inputs[b][0] - inputs[b][1];
    }
}

/* The textbook's loop order. It walks down a column, so every load is from another cache line. */
void hidden_layer_plain(void)
{
    for (int b = 0; b < BATCH; b++)
        for (int h = 0; h < HIDDEN; h++) {
            float sum = 0;
            for (int i = 0; i < INPUTS; i++)
                sum += inputs[b][i] * weights.hidden[i][h];
            activations[b][h] = sum;
        }
}

/* The same sums, along the rows. */
void hidden_layer_fast(void)
{
    memset(activations, 0, sizeof activations);
    for (int i = 0; i < INPUTS; i++)
        for (int b = 0; b < BATCH; b++)
            for (int h = 0; h < HIDDEN; h++)
                activations[b][h] += inputs[b][i] * weights.hidden[i][h];
}

/* Returns the mean squared error. */
float output_layer(void)
{
    float loss = 0;
    for (int b = 0; b < BATCH; b++) {
        float prediction = 0;
        for (int h = 0; h < HIDDEN; h++) {
            activations[b][h] = activations[b][h] > 0 ? activations[b][h] : 0;
            prediction += activations[b][h] * weights.output[h];
        }
        errors[b] = prediction - targets[b];
        loss += errors[b] * errors[b] / BATCH;
    }
    return loss;
}

void backward(void)
{
    static float deltas[BATCH][HIDDEN];
    memset(&gradient, 0, sizeof gradient);
    for (int b = 0; b < BATCH; b++)
        for (int h = 0; h < HIDDEN; h++) {
            float slope = 2 * errors[b] / BATCH;
            gradient.output[h] += slope * activations[b][h];
            deltas[b][h] = activations[b][h] > 0 ? slope * weights.output[h] : 0;
        }
    for (int i = 0; i < INPUTS; i++)
        for (int b = 0; b < BATCH; b++)
            for (int h = 0; h < HIDDEN; h++)
                gradient.hidden[i][h] += inputs[b][i] * deltas[b][h];
}

void update(int ranks)
{
    MPI_Allreduce(&gradient, &total, WEIGHTS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    float rate = LEARNING_RATE / ranks;
    for (int i = 0; i < INPUTS; i++)
        for (int h = 0; h < HIDDEN; h++)
            weights.hidden[i][h] -= rate * total.hidden[i][h];
    for (int h = 0; h < HIDDEN; h++)
        weights.output[h] -= rate * total.output[h];
}

int main(int count, char **words)
{
    const char *version = "plain";
    int steps = 100, understood = count % 2, rank, ranks;
    for (int w = 1; w + 1 < count; w += 2) {
        if (!strcmp(words[w], "--version"))
            version = words[w + 1];
        else if (!strcmp(words[w], "--steps"))
            steps = atoi(words[w + 1]);
        else
            understood = 0;
    }
    int fast = !strcmp(version, "fast");
    if (!understood || steps < 1 || (!fast && strcmp(version, "plain"))) {
        fprintf(stderr, "usage: %s [--version plain|fast] [--steps N]\n", words[0]);
        return 2;
    }

    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    /* With the wrong MPI plug-in, srun silently starts separate worlds of one rank. */
    const char *expected = getenv("WORLD_SIZE");
    if (expected && atoi(expected) != ranks) {
        fprintf(stderr, "MPI gave %d ranks, not %s. Check srun's --mpi.\n", ranks, expected);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    initialise();
    unsigned state = 2 + rank;
    for (int step = 0; step < steps; step++) {
        load_batch(&state);
        if (fast)
            hidden_layer_fast();
        else
            hidden_layer_plain();
        float loss = output_layer();
        backward();
        update(ranks);
        if (rank == 0 && (step % 20 == 0 || step == steps - 1))
            printf("step %d of %d on %d ranks: loss %.4f\n", step + 1, steps, ranks, loss);
    }
    MPI_Finalize();
    return 0;
}
