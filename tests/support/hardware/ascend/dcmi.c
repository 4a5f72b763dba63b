/* A libdcmi.so with both interfaces, from the documented layouts.
 *
 * Every call reads $ASCEND_DOUBLE/state, whose lines are "KEY NUMBER". A chip's keys are "LOGIC_ID.NAME",
 * and a value that is not there is unsupported. "fail.FUNCTION" gives a status, and "hang.FUNCTION" never
 * returns. While the file "profiling" exists the cores read 0. Misuse is noted in "misuse".
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { UNSUPPORTED = -8255, BAD_ARGUMENT = -8001, BAD_ID = -8007, NOT_READY = -8012, MOST_PROCESSES = 64 };
typedef unsigned int u32;
typedef unsigned long long u64;

struct hbm { u64 memory_size; u32 freq; u64 memory_usage; int temp; u32 bandwith_util_rate; };
struct mem {
    u64 memory_size, memory_available; u32 freq;
    unsigned long hugepagesize, hugepages_total, hugepages_free; u32 utiliza; unsigned char reserve[60];
};
struct multi { u32 aic_util, aiv_util, aicore_util, npu_util, reserved[8]; };
struct proc { int proc_id; unsigned long proc_mem_usage; };
struct old_chip { char chip_type[32], chip_name[32], chip_ver[32]; u32 aicore_cnt; };
struct chip { struct old_chip old; char npu_name[32]; };
struct pcie {
    u32 venderid, subvenderid, deviceid, subdeviceid; int domain;
    u32 bdf_busid, bdf_deviceid, bdf_funcid; unsigned char reserve[32];
};
struct ecc { int enable_flag; u32 single_bit, double_bit, others[6]; };
_Static_assert(sizeof(struct hbm) == 32 && sizeof(struct mem) == 112 && sizeof(struct multi) == 48, "sizes");
_Static_assert(sizeof(struct proc) == 16 && sizeof(struct chip) == 132 && sizeof(struct pcie) == 64, "sizes");
_Static_assert(sizeof(struct ecc) == 36, "sizes");

static const char *const NAMES[] = {"310P3", "910ProB", "910B3", "Ascend910", "Ascend950PR"};
static char state[1 << 16];
static int interface; /* 0 until an init has succeeded */
static atomic_int callers;

static const char *in_folder(const char *name) {
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("ASCEND_DOUBLE"), name);
    return path;
}

static void note(const char *file_name, const char *what) {
    FILE *file = fopen(in_folder(file_name), "a");
    fprintf(file, "%s\n", what);
    fclose(file);
}

static int find(const char *prefix, const char *name, long long *value) {
    char key[128];
    const char *line = (snprintf(key, sizeof key, "\n%s.%s ", prefix, name), strstr(state, key));
    if (line) *value = atoll(line + strlen(key));
    return line != NULL;
}

static long long setting(const char *prefix, const char *name) {
    long long value = 0;
    find(prefix, name, &value);
    return value;
}

static int has(int id, const char *name, int number, long long *value) {
    char prefix[16], full[64];
    snprintf(prefix, sizeof prefix, "%d", id);
    snprintf(full, sizeof full, number < 0 ? "%s" : "%s%d", name, number);
    return find(prefix, full, value);
}

static long long of(int id, const char *name, int number) {
    long long value = 0;
    has(id, name, number, &value);
    return value;
}

static int enter(const char *function, int needs) {
    if (atomic_fetch_add(&callers, 1)) note("misuse", "two calls at once");
    FILE *file = fopen(in_folder("state"), "r");
    state[0] = '\n';
    state[1 + fread(state + 1, 1, sizeof state - 2, file)] = 0;
    fclose(file);
    if (setting("hang", function)) {
        note("hanging", function);
        for (;;) pause();
    }
    atomic_fetch_sub(&callers, 1);
    if (needs && !interface) return note("misuse", "a call before init"), NOT_READY;
    if (needs && needs != interface) return UNSUPPORTED;
    return (int)setting("fail", function);
}

#define ENTER(needs) do { int status = enter(__func__, needs); if (status) return status; } while (0)

static int init(int wanted) {
    if (getenv("ASCEND_RT_VISIBLE_DEVICES")) note("misuse", "ASCEND_RT_VISIBLE_DEVICES is set");
    if (setting("node", "interface") != wanted) return UNSUPPORTED;
    interface = wanted;
    return 0;
}
int dcmi_init(void) { ENTER(0); return init(1); }

/* Cards are numbered with gaps, as on real boards, so that a card's id cannot pass for a chip's. */
static int per_card(void) { return (int)setting("node", "per_card"); }
static int logic_id(int card, int place) {
    if (card % 2 == 0 || place >= per_card()) return note("misuse", "not the address of an NPU"), -1;
    return card / 2 * per_card() + place;
}

int dcmi_get_card_list(int *count, int *cards, int length) {
    ENTER(1);
    *count = (int)setting("node", "chips") / per_card();
    for (int n = 0; n < *count && n < length; n++) cards[n] = 2 * n + 1;
    return 0;
}
int dcmi_get_device_num_in_card(int card, int *count) { ENTER(1); (void)card; *count = per_card(); return 0; }
int dcmi_get_device_logic_id(int *id, int card, int place) { ENTER(1); *id = logic_id(card, place); return 0; }
int dcmi_get_device_phyid_from_logicid(u32 id, u32 *physical) { ENTER(1); *physical = of(id, "physical", -1); return 0; }
int dcmi_get_driver_version(char *text, u32 length) { ENTER(1); snprintf(text, length, "25.2.0"); return 0; }

static int number(int id, const char *name, int selector, void *out) {
    long long value;
    if (!has(id, name, selector, &value)) return UNSUPPORTED;
    *(u32 *)out = (u32)value;
    return 0;
}
int dcmi_mcu_get_power_info(int card, int *out) { ENTER(1); return number(logic_id(card, 0), "board_power", -1, out); }

static int profiling(void) { return access(in_folder("profiling"), F_OK) == 0; }

static int utilization(int id, int selector, u32 *out) {
    int status = number(id, "utilization", selector, out);
    if (!status && selector != 5 && profiling()) *out = 0;
    return status;
}

static int multi(int id, struct multi *out) {
    memset(out, 0, sizeof *out); /* where the lower layer refuses, this is all, and it is called a success */
    if (of(id, "multi", -1) && !profiling())
        *out = (struct multi){of(id, "cube", -1), of(id, "utilization", 12), of(id, "utilization", 2), of(id, "utilization", 13), {0}};
    return 0;
}

static int hbm(int id, struct hbm *out) {
    *out = (struct hbm){of(id, "hbm_total", -1), 1600, of(id, "hbm_used", -1), of(id, "hbm_temperature", -1), of(id, "hbm_bandwidth", -1)};
    return 0;
}

static int ddr(int id, struct mem *out) {
    *out = (struct mem){of(id, "ddr_total", -1), of(id, "ddr_free", -1), 451, 2048, 7, 7, 3, {0}};
    return out->memory_size ? 0 : UNSUPPORTED;
}

static int error_codes(int id, int *count, u32 *codes, u32 length) {
    if (length < 128) return BAD_ARGUMENT;
    for (*count = 0; !number(id, "error", *count, codes + *count);) ++*count;
    return 0;
}

static int processes(int id, struct proc *out, int *count) {
    memset(out, 0, MOST_PROCESSES * sizeof *out); /* twice what the manual says */
    for (*count = 0; *count < MOST_PROCESSES && of(id, "pid", *count); ++*count)
        out[*count] = (struct proc){of(id, "pid", *count), of(id, "memory", *count)};
    return 0;
}

static int old_chip(int id, struct old_chip *out) {
    *out = (struct old_chip){"Ascend", "", "V1", 20};
    strcpy(out->chip_name, NAMES[of(id, "name", -1)]);
    return 0;
}
static int chip(int id, struct chip *out) { memset(out, 0, sizeof *out); return old_chip(id, &out->old); }
static int pcie(int id, struct pcie *out) { *out = (struct pcie){0x19e5, 0x19e5, 0xd802, 0x3000, 0, 0xc1 + id, 0, 0, {0}}; return 0; }

static int die(int id, int type, u32 *words) {
    if (type != (interface == 2 ? 2 : 1)) return UNSUPPORTED;
    for (int n = 0; n < 5; n++) words[n] = of(id, "blank_die", -1) ? 0 : 0xA0000000u + 0x100 * id + n;
    return 0;
}

static int ecc(int id, int memory, struct ecc *out) {
    if (memory != 2 || !of(id, "hbm_total", -1)) return UNSUPPORTED;
    *out = (struct ecc){1, of(id, "single_bit", -1), of(id, "double_bit", -1), {91, 92, 93, 94, 95, 96}};
    return 0;
}

#define CHECKED(body) return id < 0 || id >= setting("node", "chips") ? BAD_ID : body
#define V1(name, body, ...) \
    int dcmi_get_device_##name(int card, int place, __VA_ARGS__) { ENTER(1); int id = logic_id(card, place); CHECKED(body); }
#ifdef OLD_DRIVER
#define V2(name, body, ...)
#else
#define V2(name, body, ...) int dcmiv2_get_device_##name(int id, __VA_ARGS__) { ENTER(2); CHECKED(body); }
#endif
#define BOTH(first, second, body, ...) V1(first, body, __VA_ARGS__) V2(second, body, __VA_ARGS__)

BOTH(utilization_rate, utilization_rate, utilization(id, selector, out), int selector, u32 *out)
BOTH(hbm_info, hbm_info, hbm(id, out), struct hbm *out)
BOTH(power_info, power_info, number(id, "power", -1, out), int *out)
BOTH(temperature, temperature, number(id, "temperature", -1, out), int *out)
BOTH(voltage, voltage, number(id, "voltage", -1, out), u32 *out)
BOTH(frequency, frequency, number(id, "frequency", selector, out), int selector, u32 *out)
BOTH(health, health, number(id, "health", -1, out), u32 *out)
BOTH(errorcode_v2, error_code_list, error_codes(id, count, codes, length), int *count, u32 *codes, u32 length)
BOTH(resource_info, proc_mem_info, processes(id, out, count), struct proc *out, int *count)
BOTH(pcie_info_v2, pcie_info, pcie(id, out), struct pcie *out)
BOTH(die_v2, die_id, die(id, type, words), int type, u32 *words)
BOTH(ecc_info, ecc_info, ecc(id, memory, out), int memory, struct ecc *out)
V1(memory_info_v3, ddr(id, out), struct mem *out)
V1(chip_info, old_chip(id, out), struct old_chip *out)

#ifndef OLD_DRIVER
BOTH(multi_utilization_rate, multi_utilization_rate, multi(id, out), struct multi *out)
BOTH(chip_info_v2, chip_info, chip(id, out), struct chip *out)

int dcmiv2_init(void) { ENTER(0); return init(2); }
int dcmiv2_get_chip_phy_id_by_dev_id(int id, u32 *physical) { ENTER(2); *physical = of(id, "physical", -1); return 0; }
int dcmiv2_get_device_list(int *ids, int *count, int length) {
    ENTER(2);
    *count = (int)setting("node", "chips");
    for (int n = 0; n < *count && n < length; n++) ids[n] = n;
    return 0;
}
#endif
