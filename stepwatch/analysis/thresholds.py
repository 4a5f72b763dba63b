"""The numbers that verdicts are reached by. Shares are of the step time unless they say otherwise."""

# When lost time becomes a finding.
FINDING_SHARE = 0.15
INEFFICIENCY_FINDING_SHARE = 0.25  # precision and memory_bound, whose loss is an estimate
CPU_HOST_CODE_FINDING_SHARE = 0.30
CPU_LAUNCH_FINDING_SHARE = 0.60  # Python between operators is normal on the CPU
UNCORRECTED_LAUNCH_FINDING_SHARE = 0.50  # with no unprofiled step time, the profiler may be the cause
SCATTERED_LOSS_SHARE = 0.35  # this much lost to several small causes makes the largest a finding
UNKNOWN_SHARE = 0.20  # with this much unexplained, a job is not called healthy

# Hysteresis.
KEEP_FINDING_FACTOR = 0.7  # a finding stays until it falls below this part of its threshold
OVERTAKE_FACTOR = 1.2  # another finding becomes the cause once it is this much larger

# Telling idle time apart.
HOST_CODE_NS = 1_000_000  # the host gave the device nothing for this long: more than a launch takes
QUEUED_GAP_NS = 200_000  # queued work that waits longer is held up by something the trace lacks
BULK_COPY_BYTES = 256 * 1024
LAUNCHES_AFTER_SYNC = 4  # gaps before this many launches are a synchronisation's direct cost
FREQUENT_SYNCS_PER_STEP = 8
FREQUENT_SYNC_GAP_SHARE = 0.15  # of the time in short gaps, spent in those direct costs
COPY_SAMPLE_REACH_NS = 250_000  # a stack sample further than this from a copy shows another line

# A busy but inefficient device.
TENSOR_CORE_SAVING = 0.8  # of fp32 matrix time
MOST_TENSOR_CORE_SPEEDUP = 16  # bf16 against fp32, on an A100; Hopper has 15
FUSION_SAVING = 0.6  # of the time in kernels that only stream memory
STREAMING_KERNEL_NS = 15_000  # shorter kernels are bound by latency, not by bandwidth
ALMOST_NO_MATRIX_SHARE = 0.05  # of compute time
LITTLE_MATRIX_SHARE = 0.25  # of compute time
STREAMING_SHARE = 0.7  # of compute time
DRAM_SATURATED = 0.6  # this and the next four are activity while kernels run
DRAM_QUIET = 0.3
FP32_BUSY = 0.4
TENSOR_QUIET = 0.08
SM_QUIET = 0.15
SMALLEST_REMEDY = 0.05  # of compute time
BUSY_DEVICE = 0.6
UNDERFILLED = 0.4  # of the cores, over the compute time
SPARE_MEMORY = 0.5  # with no more than this in use, the batch can double
FAULT_CLOCK_RATIO = 0.9  # for thermal and hardware slowdowns
POLICY_CLOCK_RATIO = 0.45  # healthy work sits at the power cap, well below the top clock

# Trusting a trace.
LOST_KERNEL_SHARE = 0.05  # of launches
FEWEST_EVENTS = 20  # kernels or operators, in a trace that the agent did not record
STUB_STEP_SHARE = 0.05  # of the longest step
RUN_AHEAD_FACTOR = 1.5  # a device this far behind means that host steps timed only the launching

# Joining windows, timers and counters.
SAME_PACE_FACTOR = 1.15  # windows whose step times are this close are pooled
STALE_DEVICE_FACTOR = 1.4  # a window whose device work overfills today's step this much is stale
HOST_GROWTH_FACTOR = 1.3  # host time may exceed a window's figure this much before it is unexplained
DISTORTED_WINDOW_FACTOR = 1.3  # its steps over those before it
CPU_NOISE_FACTOR = 2.0  # a shared CPU's speed varies this much with no change in the job
CPU_SPEEDUP_FACTOR = 1.4  # a step this much faster than the window's has shed host code
UTILIZATION_SLACK = 0.10  # the driver counts short gaps as busy
DEAD_COUNTER_UTILIZATION = 0.5  # above this, graphics activity near zero is a telemetry fault
DEAD_COUNTER_ACTIVITY = 0.01
UNHIDEABLE_SHARE = 0.5  # with the device unseen, a timer counts from this share,
UNHIDEABLE_STEPS = 2.0  # or when each pause outlasts this many steps

# The wall clock.
WALL_UNKNOWN_SHARE = 0.10  # with this much of it unexplained, a job is not called healthy
SMALLEST_SHARE = 1e-6
WHOLLY_IDLE = 0.97  # of a stretch. Launching kernels, however small, keeps a device busier than this
UTILIZATION_SWING = 0.3  # samples that vary this much show a gap, whose edges the mean would misplace
POWER_SWING = 1.3  # power that varies less than this does not tell when a device was idle
WORKING_SECONDS = 1.0  # of a busy device, which end the start-up of a job that has no steps
WORKING_SECONDS_WITH_OPTIMIZER = 60.0  # the same, for a job whose steps never come
LONG_STARTUP_SECONDS = 20.0  # a shorter start-up gets no verdict
SHORTEST_SPAN_SECONDS = 8.0  # for a verdict that rests on stack samples
MEASURED_SHARE = 0.9  # with this much explained by timers and windows, a verdict needs no stack samples
SPANS_WITHOUT_STEPS = 10  # times `verdict_span`
ALIKE_GAPS = 0.25  # gaps between steps are of one cycle if one is at least this part of the other
LONE_GAP_LENGTHS = 5  # a gap that does not recur leaves the verdict after this many times its length

# Naming a fix.
SAMPLES_FOR_A_FIX = 40  # a span with fewer is extended, or a fix and its line would come and go
LEAST_LEFT_FOR_A_GAIN = 0.005  # of the time; a gain is its inverse, which below this is only noise
PAUSE_AFTERMATH = 0.05  # the most of its own length that a pause adds in gaps; a collection added 2%
MAIN_PART = 0.5  # of a cause's time, for a fix that timers or counters show
SAMPLED_PART = 0.3  # the same for one that stack samples show, since they miss some
LOADER_COMPUTES = 0.5  # of its time; below this it mainly waits
BOUND_BY_LOADER = 0.3
IDLE_CORE = 0.7  # this much of one is enough for another worker
RECOMPILES = 3  # fewer are usual, for a last batch and for validation
THROTTLED_PERIODS = 0.25
THREADS_A_CORE = 2.5
SWITCH_SECONDS = 11e-6  # what a pool's thread loses at each turn on a core; measured as 7 to 21 µs
# With shorter turns, pools were measured to lose 9% to 98%. The most is lost by those that spin.
SHORT_TURN_SECONDS = 250e-6
MOST_STARVED = 0.95
CROWDED_CPU, CROWDED_CPU_SECONDS = 0.45, 30.0

# Memory growth.
GROWTH_FEWEST_POINTS = 24
GROWTH_SHORTEST_SECONDS = 60.0
GROWTH_SEGMENTS = 6
GROWTH_EVENNESS = 0.25  # each segment's rise, over the mean rise
GROWTH_FALL_SHARE = 0.5  # of the growth; a deeper fall shows that the memory gets freed
GROWTH_SMALLEST_SHARE = 0.005  # of the memory in use

# Comparing.
SIGNIFICANT_ERRORS = 2.0  # standard errors
SMALLEST_CHANGE = 0.02
SMALLEST_KERNEL_CHANGE = 0.005

# Stragglers.
STRAGGLER_LEAD = 0.15  # its peers wait this much more of the step than it does
LIGHT_STAGES = 0.25  # of the step, in which all other stages of a pipeline do their work
SAME_WORK_FACTOR = 1.1  # ranks with other matrix kernels count as peers while their times are this close
