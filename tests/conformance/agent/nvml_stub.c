/* The part of NVML that the agent calls. Each fact is a number in a file of the folder $NVML_STUB, such as `ecc.2`. */
#include <stdio.h>
#include <stdlib.h>

enum { OK = 0, TOO_SMALL = 7, NO_DRIVER = 9, TIMEOUT = 10, LOST = 15 };
typedef unsigned long long u64;
struct process { unsigned pid; u64 memory; unsigned instances[2]; };
struct sample { unsigned pid; u64 time; unsigned kernels, others[3]; };
struct event { long gpu; u64 type, data; unsigned instances[2]; };

static char *path_of(const char *name, long gpu) {
    static __thread char path[4096];
    snprintf(path, sizeof path, gpu ? "%s/%s.%ld" : "%s/%s", getenv("NVML_STUB"), name, gpu - 1);
    return path;
}

/* A handle is its index plus one. */
static long fact(const char *name, long gpu) {
    long value = 0;
    FILE *file = fopen(path_of(name, gpu), "r");
    if (file) {
        fscanf(file, "%ld", &value);
        fclose(file);
    }
    return value;
}

static int state(long gpu) { return fact("lost", gpu) ? LOST : OK; }

int nvmlInitWithFlags(unsigned flags) { return fact("count", 0) ? OK : NO_DRIVER; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = fact("count", 0); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { return state(*gpu = index + 1); }
int nvmlDeviceGetName(long gpu, char *name, unsigned size) { snprintf(name, size, "NVIDIA H100 80GB HBM3"); return OK; }
int nvmlDeviceGetUUID(long gpu, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-%ld", gpu - 1); return OK; }
/* Not in NVML's order, as on real hosts, and clear of any real GPU's. */
int nvmlDeviceGetMinorNumber(long gpu, unsigned *minor) { *minor = 201 - gpu; return OK; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned *rates) { rates[0] = fact("busy", gpu); return state(gpu); }

int nvmlDeviceGetTotalEccErrors(long gpu, int kind, int counter, u64 *errors) {
    *errors = kind == 1 && counter == 0 ? fact("ecc", gpu) : 0;
    return state(gpu);
}

int nvmlDeviceGetRemappedRows(long gpu, unsigned *corrected, unsigned *others, unsigned *pending, unsigned *failed) {
    *failed = fact("remap", gpu);
    return state(gpu);
}

int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, struct process *processes) {
    unsigned pid = fact("pid", gpu), second = fact("second-pid", gpu);
    *count = pid ? 1 + (second != 0) : 0;
    if (pid && !processes) return TOO_SMALL;
    if (pid) processes[0] = (struct process){pid, 1 << 30};
    if (pid && second) processes[1] = (struct process){second, (u64)fact("second-mib", gpu) << 20};
    return state(gpu);
}

/* Of a GPU's two processes, the first does all of the work. */
int nvmlDeviceGetProcessUtilization(long gpu, struct sample *samples, unsigned *count, u64 since) {
    *count = 1;
    if (!samples) return TOO_SMALL;
    samples[0] = (struct sample){fact("pid", gpu), since + 1, fact("busy", gpu)};
    return state(gpu);
}

int nvmlDeviceGetMemoryInfo(long gpu, u64 *total) { *total = 8ULL << 30; return OK; }
int nvmlDeviceGetCpuAffinity(long gpu, unsigned words, u64 *mask) { mask[0] = fact("near", gpu); return OK; }

static u64 registered[64];
int nvmlEventSetCreate(long *set) { *set = 1; return OK; }
int nvmlDeviceRegisterEvents(long gpu, u64 types, long set) { registered[gpu] = types; return OK; }

int nvmlEventSetWait_v2(long set, struct event *event, unsigned milliseconds) {
    for (long gpu = 1; gpu <= fact("count", 0); gpu++) {
        long xid = fact("xid", gpu);
        if (xid && registered[gpu] & 8) {
            remove(path_of("xid", gpu));
            *event = (struct event){gpu, 8, xid};
            return OK;
        }
    }
    return TIMEOUT;
}
