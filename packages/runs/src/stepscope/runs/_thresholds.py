"""Every threshold of a diagnosis. docs/findings.md states them, and a test holds it to that."""

# Where a rule speaks of most of the steps, samples, ranks or time, it means more than this share.
MAJORITY = 0.5

# Between two fetches, less work than this is prefetching, and not a model that is being validated.
VALIDATION_LEAST_WORK_S = 0.0001

# Warm-up is the first step, and those right after it that compile or are this much slower.
WARMUP_FACTOR = 3
WARMUP_MOST_STEPS = 10

# A finding about speed needs this much to go on, and this much to gain.
LEAST_STEPS = 5
LEAST_LOST_S = 0.25
LEAST_SAMPLES = 8
LINE_LEAST_SAMPLES = 2
BRIEF_RUN_S = 1.0

INPUT_SHARE = 0.2
INPUT_LEAST_WAIT_S = 0.001
INPUT_LONG_WAIT_S = 0.02
INPUT_LONG_WAIT_SHARE = 0.1
INPUT_RESTART_LOST_S = 3.0

STRAGGLER_SHARE = 0.15
STRAGGLER_STEP_SHARE = 0.2
STRAGGLER_LEAST_LEAD_S = 0.002
STRAGGLER_BLAME_SHARE = 0.7
STRAGGLER_LISTED_SHARE = 0.5

STALL_FACTOR = 5
STALL_LEAST_EXTRA_S = 0.5
STALL_NEIGHBOURS = 50
STALL_MOST_EXAMINED = 200
STALL_MOST_FINDINGS = 3

HOT_SPOT_SHARE = 0.25
HOT_SPOT_DEVIATIONS = 2
HOT_SPOT_LEAST_S = 0.001
HOT_SPOT_PARTS = 3
HOT_SPOT_BACKWARD_FACTOR = 2
HOT_SPOT_BACKLOG_SHARE = 0.2
HOT_SPOT_MOST_RANKS = 16

HANG_LEAST_S = 30.0
HANG_FACTOR = 20
HANG_LONGEST_FACTOR = 2
HANG_RECENT_STEPS = 200
HANG_SLOW_PHASE_S = 300.0
HANG_LEFT_LOOP_S = 0.5
HANG_QUIET_SHARE = 0.5

# A rank that has made no progress for this long is stuck where it is: in its loader's worker, or
# in a collective that timed out. A sampler that is this late is not getting the GIL.
STUCK_S = 1.0
STUCK_SAMPLES = 20
CRASH_SETTLED_S = 0.25

NON_FINITE_SCALED_LOOKS = 2

RECOMPILES = 4

MEMORY_GROWTH_MIB = 64
MEMORY_LEAST_READINGS = 8
MEMORY_PARTS = 4
MEMORY_EVEN_SHARE = 0.5

# The report notes a busy machine when a rank waits for a core for this share of its steps.
BUSY_SHARE = 0.2

# A process on another host counts as running for this long after it last wrote.
SILENCE_S = 30.0
# A run that ends this soon after a signal to its supervisor was interrupted by it.
SIGNAL_GRACE_S = 120.0
SIGNAL_GRACE_STEPS = 3
# The supervisor notes a signal up to this long after the script gets it.
SIGNAL_DELAY_S = 0.3

# A change between two runs counts if it is beyond the noise, and at least this share of a step.
COMPARE_LEAST_SHARE = 0.02
COMPARE_BLOCKS = 8
COMPARE_STANDARD_ERRORS = 3
