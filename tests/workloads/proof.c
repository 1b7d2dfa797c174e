/* Jobs whose memory only an exact count of pages can judge. */
#include "workload.h"

const struct workload proof_workloads[] = {
    {0},
};
