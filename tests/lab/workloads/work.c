/* A stand-in for real work: it holds memory, computes, and can show that it lost nothing.
 *
 *   work [-m MiB] [-r | -w] [-t threads] [-s steps] [-p port] [-g grpc-port] [-f proof-file]
 *
 * Each step writes to one page, and goes through the memory in order. With -r it reads 64 pages
 * instead, and with -w it writes to 64.
 * It ends after -s steps or when asked to, and prints "done STEPS CHECKSUM". On SIGTERM it
 * creates the proof file and exits. Every HTTP request gets its progress as JSON, and:
 *
 *   /finish      ends the work
 *   /threads/N   spins on N threads from now on
 *   /burst/N     fills N MiB more, checks them and frees them
 *   /sync/N      writes N MiB to /swap/synced, past the page cache, and answers once they are safe
 */
#define _GNU_SOURCE
#include "serve.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGE_WORDS = 512, PAGES_PER_MIB = 256, SPINS_PER_STEP = 100000, MAX_THREADS = 8 };
/* A quarter of each page is noise, so memory compresses about 3:1. */
enum { NOISE_WORDS = 128, SWEPT_PAGES = 64 };
static const uint64_t NOISE = 0x9E3779B97F4A7C15;

struct block {
    uint64_t (*page)[PAGE_WORDS];
    size_t pages;
};

static struct block held;
static atomic_long steps, threads, burst_mib, bursts, load_us = -1;
static atomic_bool finishing;
static long last_step, sync_us;
static enum { ONE_PAGE, READING, WRITING } access_kind;
static const char *proof_path;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void announce(void) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

#define AWAIT(condition)                                         \
    do {                                                         \
        pthread_mutex_lock(&lock);                               \
        while (!(condition)) pthread_cond_wait(&changed, &lock); \
        pthread_mutex_unlock(&lock);                             \
    } while (0)

static void compute(void) {
    for (volatile int i = 0; i < SPINS_PER_STEP; i++) {}
}

static struct block fill(long mib) {
    struct block block = {.pages = mib * PAGES_PER_MIB};
    block.page = mmap(NULL, mib << 20, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block.page == MAP_FAILED) abort();
    uint64_t n = 0;
    for (size_t page = 0; page < block.pages; page++)
        for (int word = 0; word < NOISE_WORDS; word++) block.page[page][word] = ++n * NOISE;
    return block;
}

/* Each noise word times its position, plus the count of steps kept at the end of each page. */
static uint64_t checksum(struct block block) {
    uint64_t sum = 0, n = 0;
    for (size_t page = 0; page < block.pages; page++) {
        for (int word = 0; word < NOISE_WORDS; word++) sum += ++n * block.page[page][word];
        sum += block.page[page][PAGE_WORDS - 1];
    }
    return sum;
}

static void touch(long step) {
    for (long n = 0; access_kind != ONE_PAGE && n < SWEPT_PAGES; n++) {
        volatile uint64_t *word = &held.page[(step * SWEPT_PAGES + n) % held.pages][NOISE_WORDS];
        uint64_t found = *word;
        if (access_kind == WRITING) *word = found + 1;
    }
    size_t counting_page = access_kind == READING ? 0 : step % held.pages;
    __atomic_fetch_add(&held.page[counting_page][PAGE_WORDS - 1], 1, __ATOMIC_RELAXED);
}

static void *spin(void *rank) {
    while (!finishing) {
        if ((long)rank >= threads) {
            AWAIT((long)rank < threads || finishing);
            continue;
        }
        compute();
        long step = ++steps;
        touch(step);
        if (step == last_step) {
            finishing = 1;
            announce();
        }
    }
    return NULL;
}

static void burst(long mib) {
    struct block block = fill(mib);
    printf("burst %ld %lu\n", mib, checksum(block));
    munmap(block.page, mib << 20);
    bursts++;
}

static void write_synced(long mib) {
    long began_us = microseconds(CLOCK_MONOTONIC);
    int file = open("/swap/synced", O_WRONLY | O_CREAT | O_TRUNC | O_DIRECT, 0600);
    while (mib--)
        if (write(file, held.page, 1 << 20) != 1 << 20) abort();
    if (fsync(file) || close(file)) abort();
    sync_us = microseconds(CLOCK_MONOTONIC) - began_us;
}

static int answer(const char *request, char *body, size_t size) {
    long number;
    if (sscanf(request, "GET /threads/%ld", &number) == 1) threads = number;
    if (sscanf(request, "GET /burst/%ld", &number) == 1) burst_mib = number;
    if (sscanf(request, "GET /sync/%ld", &number) == 1) write_synced(number);
    int length = snprintf(
        body, size,
        "{\"steps\": %ld, \"bursts\": %ld, \"load_us\": %ld, \"sync_us\": %ld, "
        "\"cpu_us\": %ld, \"clock_us\": %ld}",
        steps, bursts, load_us, sync_us, microseconds(CLOCK_PROCESS_CPUTIME_ID),
        microseconds(CLOCK_MONOTONIC));
    if (!strncmp(request, "GET /finish", 11)) finishing = 1;
    return length;
}

static void on_sigterm(int signal) {
    (void)signal;
    if (proof_path) close(creat(proof_path, 0644));
    _exit(0);
}

int main(int argc, char **argv) {
    long mib = 1;
    struct http_server http = {.port = 8080, .answer = answer, .answered = announce};
    pthread_t server, spinners[MAX_THREADS];
    for (int option; (option = getopt(argc, argv, "m:rwt:s:p:g:f:")) != -1;) switch (option) {
        case 'm': mib = atol(optarg); break;
        case 'r': access_kind = READING; break;
        case 'w': access_kind = WRITING; break;
        case 't': threads = atol(optarg); break;
        case 's': last_step = atol(optarg); break;
        case 'p': http.port = atoi(optarg); break;
        case 'g': pthread_create(&server, NULL, serve_grpc_health, (void *)atol(optarg)); break;
        case 'f': proof_path = optarg; break;
        default: return 2;
    }
    if (mib < 1) return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTERM, on_sigterm);
    signal(SIGPIPE, SIG_IGN);
    pthread_create(&server, NULL, serve_http, &http);

    long began_us = microseconds(CLOCK_MONOTONIC);
    held = fill(mib);
    load_us = microseconds(CLOCK_MONOTONIC) - began_us;
    puts("loaded");

    for (long rank = 0; rank < MAX_THREADS; rank++)
        pthread_create(&spinners[rank], NULL, spin, (void *)rank);
    while (!finishing) {
        AWAIT(burst_mib || finishing);
        if (burst_mib) burst(atomic_exchange(&burst_mib, 0));
    }
    for (long rank = 0; rank < MAX_THREADS; rank++) pthread_join(spinners[rank], NULL);
    printf("done %ld %lu\n", steps, checksum(held));
    return 0;
}
