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
CHECK(sizeof(slurm_step_id_t) <= 64);

#if SINCE(25, 11)
CHECK(offsetof(slurm_step_id_t, job_id) == 8 && offsetof(slurm_step_id_t, step_het_comp) == 12);
CHECK(offsetof(slurm_step_id_t, sluid) == 0 && sizeof(sluid_t) == 8);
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

/* The columns of src/slurm/job_layout.rs. */
#define ROW(a, b, c, d, e, f, g, h, i) \
	(SINCE(26, 5) ? i : SINCE(25, 11) ? h : SINCE(25, 5) ? g : SINCE(24, 11) ? f : SINCE(24, 5) ? e : \
	 SINCE(23, 2) ? d : SINCE(22, 5) ? c : SINCE(21, 8) ? b : a)
#define JOB(field, type, ...) \
	CHECK(offsetof(job_info_t, field) == ROW(__VA_ARGS__) && \
	      __builtin_types_compatible_p(__typeof__(((job_info_t *)0)->field), type))

#if SINCE(25, 11)
#define JOB_ID step_id.job_id
#else
#define JOB_ID job_id
#endif

CHECK(offsetof(job_info_msg_t, record_count) == ROW(8, 16, 16, 16, 16, 16, 16, 16, 16));
CHECK(offsetof(job_info_msg_t, job_array) == offsetof(job_info_msg_t, record_count) + 8);
CHECK(sizeof(job_info_msg_t) == offsetof(job_info_msg_t, record_count) + 16);
CHECK(sizeof(job_info_t) == ROW(872, 896, 904, 928, 952, 960, 976, 1016, 1032));
JOB(account, char *, 0, 0, 0, 0, 0, 0, 0, 0, 0);
JOB(end_time, time_t, 248, 264, 264, 272, 272, 272, 272, 272, 280);
JOB(exit_code, uint32_t, 272, 288, 288, 296, 296, 296, 296, 296, 308);
#if SINCE(23, 2)
JOB(failed_node, char *, 0, 0, 0, 312, 312, 312, 312, 312, 320);
#endif
JOB(JOB_ID, uint32_t, 372, 388, 388, 412, 412, 412, 412, 768, 784);
JOB(job_state, uint32_t, 384, 400, 400, 432, 432, 432, 432, 432, 440);
JOB(name, char *, 448, 464, 464, 496, 496, 496, 504, 504, 520);
JOB(partition, char *, 512, 528, 528, 560, 560, 568, 576, 576, 592);
JOB(pn_min_memory, uint64_t, 520, 536, 544, 576, 576, 584, 592, 592, 608);
JOB(preempt_time, time_t, 544, 560, 568, 600, 592, 600, 608, 608, 624);
JOB(pre_sus_time, time_t, 560, 576, 584, 616, 608, 616, 624, 624, 640);
JOB(qos, char *, 576, 592, 600, 632, 648, 656, 664, 664, 680);
JOB(restart_cnt, uint16_t, 624, 640, 648, 680, 696, 704, 712, 712, 728);
JOB(start_time, time_t, 672, 696, 704, 728, 752, 760, 768, 792, 808);
JOB(suspend_time, time_t, 736, 760, 768, 792, 816, 824, 840, 872, 888);
JOB(time_limit, uint32_t, 752, 776, 784, 808, 832, 840, 856, 888, 904);

#define ALLOCATION(field) offsetof(resource_allocation_response_msg_t, field)
#define ALLOCATION_HAS(field, type) \
	__builtin_types_compatible_p(__typeof__(((resource_allocation_response_msg_t *)0)->field), type)

#if SINCE(26, 5)
SIGNATURE(slurm_allocation_lookup, slurm_step_id_t, resource_allocation_response_msg_t **);
#else
SIGNATURE(slurm_allocation_lookup, uint32_t, resource_allocation_response_msg_t **);
#endif

CHECK(ALLOCATION(JOB_ID) == ROW(8, 8, 8, 8, 8, 8, 8, 168, 168));
CHECK(ALLOCATION(cpus_per_node) == ROW(40, 40, 48, 48, 48, 48, 40, 32, 32));
CHECK(ALLOCATION(node_cnt) == ROW(96, 96, 104, 112, 112, 112, 96, 88, 88));
CHECK(ALLOCATION(cpu_count_reps) == ALLOCATION(cpus_per_node) + 8);
CHECK(ALLOCATION(node_list) == ALLOCATION(node_cnt) + 8 && ALLOCATION(num_cpu_groups) == ALLOCATION(node_cnt) + 24);
CHECK(ALLOCATION(pn_min_memory) == ALLOCATION(node_cnt) + 40 && MEM_PER_CPU == 1ULL << 63);
CHECK(ALLOCATION_HAS(cpus_per_node, uint16_t *) && ALLOCATION_HAS(cpu_count_reps, uint32_t *));
CHECK(ALLOCATION_HAS(node_cnt, uint32_t) && ALLOCATION_HAS(num_cpu_groups, uint32_t));
CHECK(ALLOCATION_HAS(pn_min_memory, uint64_t));
SIGNATURE(slurm_hostlist_find, __typeof__(slurm_hostlist_create("")), const char *);
