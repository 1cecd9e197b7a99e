// Takes an exclusive lock on its standard input, or fails at once. Debian's busybox has no flock.
#include <sys/file.h>

int main(void) { return flock(0, LOCK_EX | LOCK_NB) != 0; }
