/* What bindgen reads. Slurm's own headers are GPL, so none is kept here: see README.md. */
#include <stdint.h>

#include <slurm/slurm.h>
#include <slurm/spank.h>
