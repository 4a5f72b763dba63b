/* A stand-in for libnvidia-ml.so.1, driven by nvml_double.py.
 *
 * Every call reads the file "state" in the folder $NVML_DOUBLE, whose lines are "OWNER.KEY VALUE...", and
 * appends its own name to the file "calls". An owner is a device's number, or 0 for the library. A handle
 * is that number too. A value that the state lacks is "not supported".
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef uintptr_t handle;

enum { OK, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10 };
enum { FUNCTION_NOT_FOUND = 13, VERSION_MISMATCH = 25, BLOCK = -1, CRASH = -2, LIBRARY = 0, MOST = 1024 };

static char state[1 << 18];
static int started;

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("NVML_DOUBLE"), name);
    FILE *file = fopen(path, mode);
    if (!file) _exit(70);
    return file;
}

static const char *find(handle owner, const char *key) {
    char needle[128];
    int length = snprintf(needle, sizeof needle, "\n%lu.%s ", (unsigned long)owner, key);
    const char *line = strstr(state, needle);
    return line ? line + length : NULL;
}

/* The numbers of a key, and how many there are; -1 if the key is missing. */
static int numbers(handle owner, const char *key, u64 *out) {
    const char *text = find(owner, key);
    if (!text) return -1;
    int count = 0;
    for (char *end; *text != '\n' && count < MOST; text = end) out[count++] = strtoull(text, &end, 10);
    return count;
}

static int planted(handle owner, const char *call) {
    char key[96];
    snprintf(key, sizeof key, "fail.%s", call);
    const char *code = find(owner, key);
    return code ? atoi(code) : OK;
}

static int enter(handle device, const char *call) {
    FILE *file = open_file("state", "r");
    state[fread(state, 1, sizeof state - 1, file)] = 0;
    fclose(file);
    file = open_file("calls", "a");
    fprintf(file, "%s\n", call);
    fclose(file);

    int code = planted(device, call);
    if (!code && device != LIBRARY) code = planted(device, "*");
    if (!code) code = planted(LIBRARY, call);
    while (code == BLOCK) pause();
    if (code == CRASH) raise(SIGKILL);
    if (code) return code;
    if (device != LIBRARY && !find(device, "uuid")) return INVALID_ARGUMENT;
    return started || !strcmp(call, "nvmlInitWithFlags") ? OK : UNINITIALIZED;
}

#define TRY(step) do { int code_ = (step); if (code_) return code_; } while (0)
#define ENTER(device) TRY(enter(device, __func__))

static int wide(handle owner, const char *key, u64 *out) {
    const char *text = find(owner, key);
    if (!text) return NOT_SUPPORTED;
    *out = strtoull(text, NULL, 10);
    return OK;
}

static int narrow(handle owner, const char *key, unsigned *out) {
    u64 value;
    TRY(wide(owner, key, &value));
    *out = (unsigned)value;
    return OK;
}

static int string(handle owner, const char *key, char *out, unsigned size) {
    const char *text = find(owner, key);
    if (!text) return NOT_SUPPORTED;
    snprintf(out, size, "%.*s", (int)strcspn(text, "\n"), text);
    return OK;
}

static int pick(handle owner, const char *key, unsigned index, handle *out, int past_the_end) {
    u64 listed[MOST];
    if ((int)index >= numbers(owner, key, listed)) return past_the_end;
    *out = listed[index];
    return OK;
}

static u64 microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

/* The library and the list of devices */

int nvmlInitWithFlags(unsigned flags) {
    ENTER(LIBRARY);
    FILE *file = open_file("starts", "a");
    fputc('.', file);
    u64 attempt = ftell(file), refusal[MOST]; /* the code, and the last attempt that gets it */
    fclose(file);
    if (numbers(LIBRARY, "refuse_start", refusal) == 2 && attempt <= refusal[1]) return refusal[0];
    started = 1;
    return OK;
}

int nvmlShutdown(void) { ENTER(LIBRARY); started = 0; return OK; }
const char *nvmlErrorString(int code) { return "an error of the NVML double"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { ENTER(LIBRARY); return string(LIBRARY, "driver_version", out, size); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(LIBRARY);
    u64 cards[MOST];
    *count = numbers(LIBRARY, "cards", cards);
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) {
    ENTER(LIBRARY);
    TRY(pick(LIBRARY, "cards", index, out, INVALID_ARGUMENT));
    return planted(*out, "*") > 0 ? planted(*out, "*") : OK;
}

int nvmlDeviceGetUUID(handle d, char *out, unsigned size) { ENTER(d); return string(d, "uuid", out, size); }
int nvmlDeviceGetName(handle d, char *out, unsigned size) { ENTER(d); return string(d, "model", out, size); }

struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; };
int nvmlDeviceGetPciInfo_v3(handle d, struct pci *out) { ENTER(d); return string(d, "pci_bus_id", out->id, sizeof out->id); }

int nvmlDeviceGetMinorNumber(handle d, unsigned *out) { ENTER(d); return narrow(d, "minor", out); }

int nvmlDeviceGetMigMode(handle d, unsigned *current, unsigned *pending) {
    ENTER(d);
    TRY(narrow(d, "mig_mode", current));
    *pending = *current;
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(handle d, unsigned *out) { ENTER(d); *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(handle d, unsigned index, handle *out) { ENTER(d); return pick(d, "instances", index, out, NOT_FOUND); }
int nvmlDeviceGetGpuInstanceId(handle d, unsigned *out) { ENTER(d); return narrow(d, "instance_id", out); }

static int instance_by_id(handle d, unsigned wanted, handle *out) {
    u64 instances[MOST], id;
    for (int i = numbers(d, "instances", instances); i-- > 0;)
        if (!wide(*out = instances[i], "instance_id", &id) && id == wanted) return OK;
    return INVALID_ARGUMENT;
}

struct gpu_instance { handle device; unsigned id, profile, start, size; };
int nvmlDeviceGetGpuInstanceById(handle d, unsigned id, handle *out) { ENTER(d); return instance_by_id(d, id, out); }
int nvmlGpuInstanceGetInfo(handle d, struct gpu_instance *out) { ENTER(d); return narrow(d, "placement", &out->start); }

/* Plain values */

int nvmlDeviceGetPowerUsage(handle d, unsigned *out) { ENTER(d); return narrow(d, "power_watts", out); }
int nvmlDeviceGetEnforcedPowerLimit(handle d, unsigned *out) { ENTER(d); return narrow(d, "power_limit_watts", out); }
int nvmlDeviceGetTotalEnergyConsumption(handle d, u64 *out) { ENTER(d); return wide(d, "energy_joules", out); }
int nvmlDeviceGetTemperature(handle d, int sensor, unsigned *out) { ENTER(d); return narrow(d, sensor ? "" : "temperature_celsius", out); }
int nvmlDeviceGetCurrentClocksEventReasons(handle d, u64 *out) { ENTER(d); return wide(d, "throttle_reasons", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(handle d, u64 *out) { ENTER(d); return wide(d, "throttle_reasons", out); }
int nvmlDeviceGetMaxClockInfo(handle d, int clock, unsigned *out) { ENTER(d); return narrow(d, clock == 1 ? "sm_clock_max_hertz" : "", out); }

int nvmlDeviceGetPcieReplayCounter(handle d, unsigned *out) { ENTER(d); return narrow(d, "pcie_replays", out); }
int nvmlDeviceGetEncoderUtilization(handle d, unsigned *out, unsigned *period) { ENTER(d); return narrow(d, "encoder_utilization", out); }
int nvmlDeviceGetDecoderUtilization(handle d, unsigned *out, unsigned *period) { ENTER(d); return narrow(d, "decoder_utilization", out); }

struct licences { int supported; unsigned count, first_code, first_state; };

int nvmlDeviceGetGridLicensableFeatures_v4(handle d, struct licences *out) {
    ENTER(d);
    out->supported = out->count = 1;
    return narrow(d, "vgpu_licensed", &out->first_state);
}

int nvmlDeviceGetClockInfo(handle d, int clock, unsigned *out) {
    ENTER(d);
    return narrow(d, clock == 1 ? "sm_clock_hertz" : clock == 2 ? "memory_clock_hertz" : "", out);
}

int nvmlDeviceGetTotalEccErrors(handle d, int uncorrected, int lifetime, u64 *out) {
    ENTER(d);
    return wide(d, lifetime ? "" : uncorrected ? "ecc_uncorrected_errors" : "ecc_corrected_errors", out);
}

int nvmlDeviceGetRemappedRows(handle d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    ENTER(d);
    TRY(narrow(d, "remapped_rows_corrected", corrected));
    TRY(narrow(d, "remapped_rows_uncorrected", uncorrected));
    TRY(narrow(d, "row_remap_pending", pending));
    return narrow(d, "row_remap_failed", failed);
}

struct memory { u64 total, free, used; };
struct memory_v2 { unsigned version; u64 total, reserved, free, used; };

int nvmlDeviceGetMemoryInfo(handle d, struct memory *out) {
    ENTER(d);
    TRY(wide(d, "memory_total_bytes", &out->total));
    return wide(d, "memory_used_bytes", &out->used);
}

int nvmlDeviceGetMemoryInfo_v2(handle d, struct memory_v2 *out) {
    ENTER(d);
    if (out->version != (2 << 24 | sizeof *out)) return VERSION_MISMATCH;
    wide(d, "memory_reserved_bytes", &out->reserved);
    TRY(wide(d, "memory_total_bytes", &out->total));
    return wide(d, "memory_used_bytes", &out->used);
}

union value { double real; unsigned narrow; u64 wide; };
enum { UNSIGNED_INT = 1, MEMORY_TEMPERATURE = 82 };
struct field { unsigned id, scope; long long at, latency; int type, code; union value value; };

int nvmlDeviceGetFieldValues(handle d, int count, struct field *fields) {
    ENTER(d);
    for (struct field *f = fields; f < fields + count; f++) {
        f->type = UNSIGNED_INT;
        f->code = narrow(d, f->id == MEMORY_TEMPERATURE ? "memory_temperature_celsius" : "", &f->value.narrow);
    }
    return OK;
}

/* Utilisation */

/* The share of a stretch that the lines "START END" of the file "load" cover, in monotonic microseconds. */
static double scripted_busy(u64 from, u64 to) {
    FILE *file = open_file("load", "r");
    u64 start, end, busy = 0;
    while (fscanf(file, "%llu %llu", &start, &end) == 2)
        if (end > from && start < to) busy += (end < to ? end : to) - (start > from ? start : from);
    fclose(file);
    return (double)busy / (to - from);
}

int nvmlDeviceGetUtilizationRates(handle d, unsigned out[2]) {
    ENTER(d);
    narrow(d, "memory_utilization", out + 1);
    if (!find(d, "scripted")) return narrow(d, "utilization", out);
    u64 now = microseconds(CLOCK_MONOTONIC);
    *out = 100 * scripted_busy(now - 200000, now);
    return OK;
}

struct sample { u64 at; union value value; };

/* As on an H100: two seconds of power every 20 ms, or of utilisation every 200 ms. */
static int scripted_samples(int kind, u64 after, unsigned *count, struct sample *out) {
    u64 now = microseconds(CLOCK_MONOTONIC), offset = microseconds(CLOCK_REALTIME) - now;
    u64 spacing = kind ? 200000 : 20000;
    *count = 0;
    for (u64 at = (now - 2000000) / spacing * spacing; at <= now; at += spacing) {
        if (at + offset <= after) continue;
        double busy = scripted_busy(at - spacing, at);
        out[(*count)++] = (struct sample){at + offset, {.narrow = kind ? 100 * busy : 1e5 + 5e5 * busy}};
    }
    return *count ? OK : NOT_FOUND;
}

/* The listed samples end now, a millisecond apart; before them lies one from a minute ago that reads 1%. */
int nvmlDeviceGetSamples(handle d, int kind, u64 after, int *type, unsigned *count, struct sample *out) {
    ENTER(d);
    u64 percents[MOST], now = microseconds(CLOCK_REALTIME);
    int listed = numbers(d, "utilization_samples", percents);
    if (kind > 1 || listed < 0 || (kind == 0 && !find(d, "scripted"))) return NOT_SUPPORTED;
    if (listed == 0) return NOT_FOUND;
    *type = UNSIGNED_INT;
    if (!out) { *count = 120; return OK; }
    if (find(d, "scripted")) return scripted_samples(kind, after, count, out);
    *count = 0;
    if (now - 60000000 > after) out[(*count)++] = (struct sample){now - 60000000, {.narrow = 1}};
    for (int i = 0; i < listed; i++)
        out[(*count)++] = (struct sample){now - 1000 * (listed - 1 - i), {.narrow = percents[i]}};
    return OK;
}

/* Processes */

struct process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };
struct process_sample { unsigned pid; u64 at; unsigned sm, memory, encoder, decoder; };

static int processes(handle d, const char *key, unsigned *count, char *out, size_t stride) {
    u64 pairs[MOST];
    int listed = numbers(d, key, pairs);
    if (listed < 0) return NOT_SUPPORTED;
    unsigned room = *count;
    *count = listed / 2;
    if (room < *count) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) *(struct process *)(out + i * stride) = (struct process){pairs[2 * i], pairs[2 * i + 1]};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(handle d, unsigned *count, char *out) { ENTER(d); return processes(d, "process_memory", count, out, 24); }
int nvmlDeviceGetMPSComputeRunningProcesses_v2(handle d, unsigned *count, char *out) { ENTER(d); return processes(d, "mps_clients", count, out, 24); }

/* Drivers before 510 lack this one, and 535.43 to 535.86 have longer entries. */
int nvmlDeviceGetComputeRunningProcesses_v3(handle d, unsigned *count, char *out) {
    ENTER(d);
    double version = atof(find(LIBRARY, "driver_version"));
    if (version < 510) return FUNCTION_NOT_FOUND;
    return processes(d, "process_memory", count, out, version > 535.42 && version < 535.87 ? 32 : 24);
}

int nvmlDeviceGetProcessUtilization(handle d, struct process_sample *out, unsigned *count, u64 after) {
    ENTER(d);
    u64 pairs[MOST];
    int listed = numbers(d, "process_utilization", pairs);
    if (listed <= 0) return listed ? NOT_SUPPORTED : NOT_FOUND;
    if (!out) { *count = MOST / 2; return INSUFFICIENT_SIZE; }
    *count = listed / 2;
    for (unsigned i = 0; i < *count; i++)
        out[i] = (struct process_sample){pairs[2 * i], microseconds(CLOCK_REALTIME), pairs[2 * i + 1]};
    return OK;
}

/* Events: the library's "xids" is a growing list of device and code. A set sees only what comes later. */

enum { XID_EVENT = 8 };
struct event_set { int next; char watched[MOST]; };
struct event { handle device; u64 type, data; unsigned gpu_instance, compute_instance; };

int nvmlEventSetCreate(struct event_set **out) {
    ENTER(LIBRARY);
    u64 pairs[MOST];
    *out = calloc(1, sizeof **out);
    (*out)->next = numbers(LIBRARY, "xids", pairs);
    return OK;
}

int nvmlDeviceRegisterEvents(handle d, u64 types, struct event_set *set) {
    ENTER(d);
    if (types != XID_EVENT || !find(d, "xids")) return NOT_SUPPORTED;
    set->watched[d] = 1;
    return OK;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *out, unsigned milliseconds) {
    ENTER(LIBRARY);
    u64 pairs[MOST];
    for (int listed = numbers(LIBRARY, "xids", pairs); set->next < listed;) {
        u64 *pair = pairs + set->next;
        set->next += 2;
        if (!set->watched[pair[0]]) continue;
        *out = (struct event){pair[0], XID_EVENT, pair[1], -1, -1};
        return OK;
    }
    usleep(1000 * milliseconds);
    return TIMEOUT;
}

/* GPM */

struct gpm_sample { handle device; u64 at; };
struct gpm_metric { unsigned id; int code; double value; char *short_name, *long_name, *unit; };
struct gpm_query { unsigned version, count; struct gpm_sample *first, *second; struct gpm_metric metrics[]; };

static int snapshot(handle d, struct gpm_sample *out) {
    if (!find(d, "gpm")) return NOT_SUPPORTED;
    *out = (struct gpm_sample){d, microseconds(CLOCK_MONOTONIC)};
    return OK;
}

int nvmlGpmQueryDeviceSupport(handle d, unsigned out[2]) { ENTER(d); out[1] = find(d, "gpm_capable") != NULL; return OK; }
int nvmlGpmSampleAlloc(struct gpm_sample **out) { ENTER(LIBRARY); *out = calloc(1, sizeof **out); return OK; }
int nvmlGpmSampleFree(struct gpm_sample *sample) { ENTER(LIBRARY); free(sample); return OK; }
int nvmlGpmSampleGet(handle d, struct gpm_sample *out) { ENTER(d); return snapshot(d, out); }

int nvmlGpmMigSampleGet(handle d, unsigned wanted, struct gpm_sample *out) {
    ENTER(d);
    TRY(instance_by_id(d, wanted, &d));
    return snapshot(d, out);
}

int nvmlGpmMetricsGet(struct gpm_query *query) {
    handle d = query->second->device;
    ENTER(d);
    if (query->version != 1) return VERSION_MISMATCH;
    if (!d || query->first->device != d || query->second->at < query->first->at + 100000) return INVALID_ARGUMENT;
    for (struct gpm_metric *m = query->metrics; m < query->metrics + query->count; m++) {
        char key[32];
        snprintf(key, sizeof key, "gpm.%u", m->id);
        const char *text = find(d, key);
        m->code = text ? OK : NOT_SUPPORTED;
        m->value = text ? strtod(text, NULL) : 0;
        if (m->id == 1 && find(d, "scripted")) m->value = 100 * scripted_busy(query->first->at, query->second->at);
    }
    return OK;
}
