// libmsprofiler.so and the little of libascendcl.so that goes with it, from the documented declarations.
// The compiler, not this file, spells the Graph Engine's symbols.
//
// Calls are listed in $ASCEND_DOUBLE/calls, and those out of order in "misuse". A file "fail.CALL" holds
// the status that the call gives.
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <thread>

namespace {
constexpr uint32_t RUNNING = 100042, NOT_RUNNING = 100043, CONFLICT = 148047, FAILURE = 500005;
struct Config { std::set<uint32_t> devices; };

std::string output, family;
std::set<void *> configs;
void *running;
std::ofstream tasks;
thread_local int32_t device = -1;

std::string in_folder(const std::string &name) { return std::string(getenv("ASCEND_DOUBLE")) + "/" + name; }
void note(const char *file, const std::string &line) { std::ofstream(in_folder(file), std::ios::app) << line + "\n"; }
uint32_t misuse(const char *what, uint32_t status) { return note("misuse", what), status; }
long long now() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

uint32_t enter(const std::string &api, const std::string &call, const std::string &details = "") {
    note("calls", api + " " + call + details);
    if (!family.empty() && api != family) return misuse("interfaces mixed", CONFLICT);
    uint32_t status = 0;
    std::ifstream(in_folder("fail." + call)) >> status;
    return status;
}

uint32_t init(const char *api, const char *path, size_t length) {
    if (uint32_t status = enter(api, "Init")) return status;
    if (!family.empty()) return misuse("Init twice", RUNNING);
    if (length != std::string(path).size() || !std::filesystem::is_directory(path)) return misuse("bad path", FAILURE);
    family = api, output = path;
    return 0;
}

void *create(const char *api, uint32_t *ids, uint32_t count, int metric, void *events, uint64_t mask) {
    std::string details = " metric=" + std::to_string(metric) + " mask=" + std::to_string(mask) + " devices=";
    for (uint32_t n = 0; n < count; n++) details += (n ? "," : "") + std::to_string(ids[n]);
    if (enter(api, "CreateConfig", details)) return nullptr;
    std::set<uint32_t> devices(ids, ids + count);
    if (!count || count > 64 || devices.size() != count || events) return misuse("bad config", 0), nullptr;
    return *devices.rbegin() >= 8 ? nullptr : *configs.insert(new Config{devices}).first;
}

uint32_t start(const char *api, void *config) {
    if (uint32_t status = enter(api, "Start")) return status;
    if (family.empty() || !configs.count(config)) return misuse("Start before Init, or with no config", FAILURE);
    if (running) return misuse("Start twice", RUNNING);
    running = config;
    std::filesystem::create_directories(output + "/PROF_000001_1");
    tasks.open(output + "/PROF_000001_1/tasks");
    note("profiling", "");
    return 0;
}

uint32_t stop(const char *api, void *config) {
    uint32_t status = enter(api, "Stop");
    if (running != config) return misuse("Stop with no such Start", NOT_RUNNING);
    running = nullptr;
    tasks.close();
    unlink(in_folder("profiling").c_str());
    return status;
}

uint32_t destroy(const char *api, void *config) {
    uint32_t status = enter(api, "DestroyConfig");
    if (running == config || !configs.erase(config)) return misuse("a config in use, or none", FAILURE);
    delete static_cast<Config *>(config);
    return status;
}

uint32_t finalize(const char *api) {
    uint32_t status = enter(api, "Finalize");
    if (family.empty() || running) return misuse("Finalize before Init or Stop", FAILURE);
    family.clear();
    return status;
}

struct AtExit {
    ~AtExit() { if (!configs.empty() || !family.empty()) note("misuse", "left open at exit"); }
} at_exit;
}  // namespace

namespace ge {
enum ProfilingAicoreMetrics { kAicoreArithmeticUtilization = 0, kAicorePipelineExecuteUtilization = 7 };
struct ProfAicoreEvents;
struct aclgrphProfConfig;

uint32_t aclgrphProfInit(const char *path, uint32_t length) { return init("ge", path, length); }
aclgrphProfConfig *aclgrphProfCreateConfig(
    uint32_t *ids, uint32_t count, ProfilingAicoreMetrics metric, ProfAicoreEvents *events, uint64_t mask) {
    return static_cast<aclgrphProfConfig *>(create("ge", ids, count, metric, events, mask));
}
uint32_t aclgrphProfStart(aclgrphProfConfig *config) { return start("ge", config); }
uint32_t aclgrphProfStop(aclgrphProfConfig *config) { return stop("ge", config); }
uint32_t aclgrphProfDestroyConfig(aclgrphProfConfig *config) { return destroy("ge", config); }
uint32_t aclgrphProfFinalize() { return finalize("ge"); }
}  // namespace ge

extern "C" {
int aclprofInit(const char *path, size_t length) { return init("acl", path, length); }
void *aclprofCreateConfig(uint32_t *ids, uint32_t count, int metric, void *events, uint64_t mask) {
    return create("acl", ids, count, metric, events, mask);
}
int aclprofStart(void *config) { return start("acl", config); }
int aclprofStop(void *config) { return stop("acl", config); }
int aclprofDestroyConfig(void *config) { return destroy("acl", config); }
int aclprofFinalize() { return finalize("acl"); }

int aclInit(const char *) { return 0; }
int aclrtSetDevice(int32_t id) { return device = id, 0; }
int aclrtGetDevice(int32_t *id) { return device < 0 ? 107002 : (*id = device, 0); }
int aclrtSynchronizeDevice() { return device < 0 ? misuse("no device on this thread", 107002) : 0; }

// Stands for running a model's operator, and waiting for it.
void runKernel(const char *name, int microseconds) {
    long long began = now();
    std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
    if (running) tasks << name << " " << gettid() << " " << began << " " << now() << "\n";
}
}
