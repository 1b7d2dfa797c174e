# Builds the test programs into the project's build/ folder.
OUT ?= ../../build
CFLAGS ?= -O2 -g
FLAGS := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror $(CFLAGS)

SOURCES := $(wildcard *.c)
OBJECTS := $(SOURCES:%.c=$(OUT)/workload-objects/%.o)

.PHONY: all
all: $(OUT)/workload $(OUT)/mask-cgroup-files.so $(if $(shell command -v mpicc),$(OUT)/mpi-ring)
all: $(if $(wildcard /usr/include/fuse3),$(OUT)/share)

$(OUT)/workload: $(OBJECTS)
	$(CC) $(FLAGS) -o $@ $^ -pthread -ldl

$(OUT)/workload-objects/%.o: %.c $(wildcard *.h)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<

$(OUT)/mask-cgroup-files.so: spank/mask_cgroup_files.c
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -shared -fPIC -o $@ $<

# With its own libfuse, as the other releases' trees have none.
$(OUT)/share: share/share.c
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -Wno-unused-parameter -o $@ $< -l:libfuse3.a -pthread -ldl

$(OUT)/mpi-ring: programs/mpi_ring.c
	@mkdir -p $(@D)
	mpicc $(FLAGS) -o $@ $<
