/* For LD_PRELOAD: the wall clock is off by the seconds in the file $WALL_CLOCK. No other clock is.
 *
 * The gateway keeps the true time. gRPC may hand the kernel deadlines in wall time, and the kernel
 * knows nothing of this step, so the gateway would hang in a way that a real step cannot cause. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *step;

__attribute__((constructor)) static void begin(int argc, char **argv)
{
    for (int word = 0; word < argc; word++)
        if (!strcmp(argv[word], "gateway"))
            return;
    int file = open(getenv("WALL_CLOCK"), O_RDONLY);
    step = mmap(NULL, sizeof *step, PROT_READ, MAP_SHARED, file, 0);
    if (step == MAP_FAILED)
        abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    static int (*real)(clockid_t, struct timespec *);
    if (!real)
        real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now);
    if (!result && step && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += *step;
    return result;
}
