/* Five times: wait for a lock that a second thread holds for 20 ms, work for 20 ms, read 64 KiB
 * of the file that is named, if any, and sleep for 10 ms. At the end it prints its pid and the
 * kernel's counts for its main thread: nanoseconds on a core, and nanoseconds waiting for one. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, held;
static char block[1 << 16] __attribute__((aligned(4096)));

static void work(long ms) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int i = 0; i < 2000000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < ms);
}

static void *hold(void *unused) {
    for (int step = 0; step < 5; step++) {
        sem_wait(&asked);
        pthread_mutex_lock(&lock);
        sem_post(&held);
        usleep(20000);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t holder;
    int data = argc > 1 ? open(argv[1], O_RDONLY | O_DIRECT) : -1;
    sem_init(&asked, 0, 0);
    sem_init(&held, 0, 0);
    pthread_create(&holder, NULL, hold, NULL);
    for (int step = 0; step < 5; step++) {
        sem_post(&asked);
        sem_wait(&held);
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
        work(20);
        if (data >= 0 && read(data, block, sizeof block) < 0) return 1;
        usleep(10000);
    }
    pthread_join(holder, NULL);
    long running_ns, waiting_ns;
    if (fscanf(fopen("/proc/thread-self/schedstat", "r"), "%ld %ld", &running_ns, &waiting_ns) < 2)
        return 1;
    printf("%d %ld %ld\n", getpid(), running_ns, waiting_ns);
}
