/* Asserts, against one release's real headers, all that src/slurm/ declares for itself.
 * It is only compiled: cc -fsyntax-only -I INCLUDE_DIR slurm-headers/check.c */
#include <stddef.h>

#include "wrapper.h"

#define SINCE(year, month) (SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(year, month, 0))
#define CHECK(condition) _Static_assert(condition, #condition)
#define SIGNATURE(function, ...) CHECK(__builtin_types_compatible_p(__typeof__(function), int(__VA_ARGS__)))

/* One binary serves all releases, so the numbers that bindgen read from one must hold in each. */
CHECK(S_JOB_UID == 0 && S_JOB_GID == 1 && S_JOB_ID == 2 && S_JOB_STEPID == 3 && S_JOB_NNODES == 4);
CHECK(S_JOB_NODEID == 5 && S_JOB_LOCAL_TASK_COUNT == 6 && S_JOB_NCPUS == 8 && S_TASK_GLOBAL_ID == 12);
CHECK(S_TASK_EXIT_STATUS == 13 && S_TASK_PID == 14 && S_STEP_CPUS_PER_TASK == 24);
CHECK(S_JOB_SUPPLEMENTARY_GIDS == 19 && S_JOB_ALLOC_MEM == 26 && S_STEP_ALLOC_MEM == 28);
CHECK(S_CTX_LOCAL == 1 && S_CTX_REMOTE == 2 && S_CTX_ALLOCATOR == 3 && S_CTX_SLURMD == 4);
CHECK(sizeof(struct spank_option) == 40 && offsetof(struct spank_option, cb) == 32);
CHECK(SLURM_BATCH_SCRIPT == 0xfffffffb && SLURM_EXTERN_CONT == 0xfffffffc && SLURM_INTERACTIVE_STEP == 0xfffffffa);
CHECK(JOB_PENDING == 0 && JOB_CANCELLED == 4 && JOB_TIMEOUT == 6 && JOB_PREEMPTED == 8 && JOB_DEADLINE == 10);
CHECK(JOB_STATE_BASE == 0xff && SHOW_LOCAL == 0x10 && NO_VAL == 0xfffffffe);
CHECK(JOBACCT_DATA_RUSAGE == 2 && JOBACCT_DATA_TOT_RSS == 8);
CHECK(offsetof(job_info_msg_t, record_count) == 16 && offsetof(job_info_msg_t, job_array) == 24);
CHECK(sizeof(slurm_step_id_t) <= 24);

#if SINCE(25, 11)
CHECK(offsetof(slurm_step_id_t, job_id) == 8 && offsetof(slurm_step_id_t, step_het_comp) == 12);
CHECK(offsetof(slurm_step_id_t, step_id) == 16 && sizeof(slurm_step_id_t) == 24);
SIGNATURE(slurm_complete_job, slurm_step_id_t *, uint32_t);
SIGNATURE(slurm_kill_job_step, slurm_step_id_t *, uint16_t, uint16_t);
#elif SINCE(23, 11)
SIGNATURE(slurm_complete_job, uint32_t, uint32_t);
SIGNATURE(slurm_kill_job_step, uint32_t, uint32_t, uint16_t, uint16_t);
#else
SIGNATURE(slurm_complete_job, uint32_t, uint32_t);
SIGNATURE(slurm_kill_job_step, uint32_t, uint32_t, uint16_t);
#endif

#if SINCE(26, 5)
SIGNATURE(slurm_load_job, job_info_msg_t **, slurm_step_id_t, uint16_t);
#else
SIGNATURE(slurm_load_job, job_info_msg_t **, uint32_t, uint16_t);
#endif

#if SINCE(26, 5)
CHECK(offsetof(job_info_t, step_id.job_id) == 784 && offsetof(job_info_t, job_state) == 440);
#elif SINCE(25, 11)
CHECK(offsetof(job_info_t, step_id.job_id) == 768 && offsetof(job_info_t, job_state) == 432);
#elif SINCE(23, 2)
CHECK(offsetof(job_info_t, job_id) == 412 && offsetof(job_info_t, job_state) == 432);
#else
CHECK(offsetof(job_info_t, job_id) == 388 && offsetof(job_info_t, job_state) == 400);
#endif

CHECK(offsetof(job_info_t, account) == 0);
CHECK(offsetof(job_info_t, partition) ==
      (SINCE(26, 5) ? 592 : SINCE(25, 5) ? 576 : SINCE(24, 11) ? 568 : SINCE(23, 2) ? 560 : 528));

#define ALLOCATION(field) offsetof(resource_allocation_response_msg_t, field)
#define ALLOCATION_HAS(field, type) \
	__builtin_types_compatible_p(__typeof__(((resource_allocation_response_msg_t *)0)->field), type)

#if SINCE(26, 5)
SIGNATURE(slurm_allocation_lookup, slurm_step_id_t, resource_allocation_response_msg_t **);
#else
SIGNATURE(slurm_allocation_lookup, uint32_t, resource_allocation_response_msg_t **);
#endif

#if SINCE(25, 11)
CHECK(ALLOCATION(step_id.job_id) == 168);
#else
CHECK(ALLOCATION(job_id) == 8);
#endif

CHECK(ALLOCATION(cpus_per_node) == (SINCE(25, 11) ? 32 : SINCE(25, 5) ? 40 : 48));
CHECK(ALLOCATION(node_cnt) == (SINCE(25, 11) ? 88 : SINCE(25, 5) ? 96 : SINCE(23, 2) ? 112 : 104));
CHECK(ALLOCATION(cpu_count_reps) == ALLOCATION(cpus_per_node) + 8);
CHECK(ALLOCATION(node_list) == ALLOCATION(node_cnt) + 8 && ALLOCATION(num_cpu_groups) == ALLOCATION(node_cnt) + 24);
CHECK(ALLOCATION(pn_min_memory) == ALLOCATION(node_cnt) + 40 && MEM_PER_CPU == 1ULL << 63);
CHECK(ALLOCATION_HAS(cpus_per_node, uint16_t *) && ALLOCATION_HAS(cpu_count_reps, uint32_t *));
CHECK(ALLOCATION_HAS(node_cnt, uint32_t) && ALLOCATION_HAS(num_cpu_groups, uint32_t));
CHECK(ALLOCATION_HAS(pn_min_memory, uint64_t));
SIGNATURE(slurm_hostlist_find, __typeof__(slurm_hostlist_create("")), const char *);
