/* The C API of 0.1.0. It compiles only while steptally.h keeps these fields and functions. */
#include <steptally.h>

#define FIELD(record, type, name, offset) \
  _Static_assert(offsetof(struct record, name) == offset && \
                 _Generic(&((struct record *)0)->name, __typeof__(type) *: 1, default: 0), #name)
#define FUNCTION(name, type) _Static_assert(_Generic(&name, __typeof__(type) *: 1, default: 0), #name)

FIELD(steptally_totals, uint64_t, memory_bytes, 0);
FIELD(steptally_totals, uint64_t, peak_bytes, 8);
FIELD(steptally_totals, uint64_t, peak_min_bytes, 16);
FIELD(steptally_totals, uint64_t, peak_max_bytes, 24);
FIELD(steptally_totals, uint64_t, rss_sum_bytes, 32);
FIELD(steptally_totals, uint64_t, user_ns, 40);
FIELD(steptally_totals, uint64_t, system_ns, 48);
FIELD(steptally_totals, uint64_t, read_bytes, 56);
FIELD(steptally_totals, uint64_t, write_bytes, 64);
FIELD(steptally_totals, uint64_t, live_count, 72);
FIELD(steptally_totals, uint64_t, dead_count, 80);

FIELD(steptally_prec, uint64_t, start_ticks, 0);
FIELD(steptally_prec, uint64_t, memory_bytes, 8);
FIELD(steptally_prec, uint64_t, cpu_ns, 16);
FIELD(steptally_prec, uint32_t, pid, 24);
FIELD(steptally_prec, uint32_t, parent_pid, 28);
FIELD(steptally_prec, uint32_t, task, 32);
FIELD(steptally_prec, bool, live, 36);
FIELD(steptally_prec, char[16], name, 37);

FUNCTION(steptally_poll, int(void));
FUNCTION(steptally_get_totals, int(struct steptally_totals *totals, size_t size));
FUNCTION(steptally_get_precs, int(struct steptally_prec *precs, size_t capacity, size_t size));
