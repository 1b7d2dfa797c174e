/* SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * A read-only view of the step's live process table, for other plugins inside slurmstepd.
 * Find the functions with dlsym on a handle to steptally.so. Call them from any thread,
 * but not from a forked task. Structures only ever grow at their end. */

#ifndef STEPTALLY_H
#define STEPTALLY_H

/* Generated from src/api.rs by `make header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The whole step on this node.
struct steptally_totals {
  // Memory in use by the live processes, shared pages counted once.
  uint64_t memory_bytes;
  uint64_t peak_bytes;
  uint64_t peak_min_bytes;
  uint64_t peak_max_bytes;
  // The plain sum of RSS at the last sample, which is how Slurm counts.
  uint64_t rss_sum_bytes;
  // CPU time and I/O are those of all processes, live and dead.
  uint64_t user_ns;
  uint64_t system_ns;
  uint64_t read_bytes;
  uint64_t write_bytes;
  uint64_t live_count;
  uint64_t dead_count;
};

// One process. A dead one stays until it has been waited for and a sample has seen that.
struct steptally_prec {
  // With `pid`, it names the process for good.
  uint64_t start_ticks;
  // All that it maps and the kernel cannot drop, shared or not. 0 once it is dead.
  uint64_t memory_bytes;
  uint64_t cpu_ns;
  uint32_t pid;
  uint32_t parent_pid;
  // The rank of its task.
  uint32_t task;
  bool live;
  // Any bytes, ending in NUL.
  char name[16];
};

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Takes a sample now. Returns 0, or -1 if no step is being measured.
int steptally_poll(void);

// Fills `totals`. Pass `sizeof *totals` as `size`. Returns 0, or -1 if no step is being measured.
//
// # Safety
// `totals` must be null or valid for writing `size` bytes.
int steptally_get_totals(struct steptally_totals *totals, size_t size);

// Copies up to `capacity` precs, oldest first. Pass `sizeof *precs` as `size`.
// Returns how many the table holds, which may be more, or -1 if no step is being measured.
//
// # Safety
// `precs` must be null or valid for writing `capacity` times `size` bytes.
int steptally_get_precs(struct steptally_prec *precs, size_t capacity, size_t size);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STEPTALLY_H */
