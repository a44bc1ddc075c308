/* Preloaded into a broker, this makes its fdatasync hang for as long as the file named by
 * STALL_WHILE exists, as a disk does that has stopped answering. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int fd) {
    const char *flag = getenv("STALL_WHILE");
    while (flag != NULL && access(flag, F_OK) == 0) {
        usleep(2000);
    }
    return (int)syscall(SYS_fdatasync, fd);
}
