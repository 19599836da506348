// Preloaded before libfaketime, whose clock_nanosleep fails for a deadline on the monotonic clock.
// That is how Python's time.sleep waits.
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    return syscall(SYS_clock_nanosleep, clock, flags, time, left) ? errno : 0;
}
