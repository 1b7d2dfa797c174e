/* usage: share FOLDER MOUNT-POINT LOG
 * Shows FOLDER as a file server would: root is squashed, and each request adds its name to LOG.
 * Stop the process, and the mount hangs like a dead server's. */
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <grp.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NOBODY = 65534 };
static int log_fd;

static void begin(const char *request)
{
    const struct fuse_context *caller = fuse_get_context();
    dprintf(log_fd, "%s\n", request);
    setfsgid(caller->gid ? caller->gid : NOBODY);
    setfsuid(caller->uid ? caller->uid : NOBODY);
}

static int result(long value) { return value < 0 ? -errno : (int)value; }
static const char *inside(const char *path) { return path[1] ? path + 1 : "."; }

static int on_getattr(const char *path, struct stat *facts, struct fuse_file_info *file)
{
    begin("look");
    return result(file ? fstat(file->fh, facts) : lstat(inside(path), facts));
}

static int on_mkdir(const char *path, mode_t mode)
{
    begin("mkdir");
    return result(mkdir(inside(path), mode));
}

static int on_unlink(const char *path)
{
    begin("unlink");
    return result(unlink(inside(path)));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    begin("rename");
    return result(renameat2(AT_FDCWD, inside(from), AT_FDCWD, inside(to), flags));
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
    begin(file->flags & O_CREAT ? "create" : "open");
    int fd = open(inside(path), file->flags, mode);
    file->fh = fd;
    return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file) { return on_create(path, 0, file); }

static int on_read(const char *path, char *buffer, size_t size, off_t offset, struct fuse_file_info *file)
{
    begin("read");
    return result(pread(file->fh, buffer, size, offset));
}

static int on_write(const char *path, const char *buffer, size_t size, off_t offset, struct fuse_file_info *file)
{
    begin("write");
    return result(pwrite(file->fh, buffer, size, offset));
}

static int on_fsync(const char *path, int only_data, struct fuse_file_info *file)
{
    begin("sync");
    return 0;
}

/* With this, each close waits for us, as NFS's does for its server. */
static int on_flush(const char *path, struct fuse_file_info *file) { return 0; }

static int on_release(const char *path, struct fuse_file_info *file) { return result(close(file->fh)); }

static int on_readdir(const char *path, void *buffer, fuse_fill_dir_t add, off_t offset, struct fuse_file_info *file,
                      enum fuse_readdir_flags flags)
{
    begin("list");
    DIR *folder = opendir(inside(path));
    if (!folder)
        return -errno;
    /* cppcheck-suppress readdirCalled ; there is one thread. */
    for (const struct dirent *entry; (entry = readdir(folder));)
        add(buffer, entry->d_name, NULL, 0, 0);
    return result(closedir(folder));
}

int main(int count, char **words)
{
    static const struct fuse_operations operations = {
        .getattr = on_getattr, .mkdir = on_mkdir, .unlink = on_unlink,   .rename = on_rename,
        .create = on_create,   .open = on_open,   .read = on_read,       .write = on_write,
        .fsync = on_fsync,     .flush = on_flush, .release = on_release, .readdir = on_readdir,
    };
    if (count != 4) {
        fputs("usage: share FOLDER MOUNT-POINT LOG\n", stderr);
        return 2;
    }
    char *options[] = {words[0], "-oallow_other"};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, options);
    struct fuse *fuse = fuse_new(&arguments, &operations, sizeof operations, NULL);
    log_fd = open(words[3], O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (!fuse || log_fd < 0 || fuse_mount(fuse, words[2]) != 0 || chdir(words[1]) != 0 || setgroups(0, NULL) != 0) {
        perror("share");
        return 1;
    }
    umask(0);
    puts("mounted");
    fflush(stdout);
    return fuse_loop(fuse);
}
