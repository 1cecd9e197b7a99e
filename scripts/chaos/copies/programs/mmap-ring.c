// Usage: mmap-ring FILE [RUN]
// Writes only through one shared map, with no msync. The file's size never changes, and once its few pages are dirty its
// times don't either. With RUN it writes transactions for ever. Without, it checks the file and prints what that holds.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SLOTS = 16, WORDS = 8192, MAX_RUNS = 65536 };

// Transaction t fills slot t % SLOTS, and then sets `committed`. So the file is sound at any one instant, and a copy whose
// parts are of different instants is not. `volatile` keeps the stores in that order.
static volatile struct {
  uint64_t committed, run_count;
  struct { uint64_t id, committed_before; } runs[MAX_RUNS];
  struct { uint64_t transaction, words[WORDS], checksum; } slots[SLOTS];
} *file;

static uint64_t checksum_of(int slot) {
  uint64_t sum = file->slots[slot].transaction;
  for (int at = 0; at < WORDS; at++) sum = (sum ^ file->slots[slot].words[at]) * 0x100000001b3 + 1;
  return sum;
}

static int check(void) {
  // The oldest slot is left out, since the next transaction may have begun to fill it.
  for (uint64_t t = file->committed; t > 0 && t + SLOTS - 1 > file->committed; t--) {
    if (file->slots[t % SLOTS].transaction == t && file->slots[t % SLOTS].checksum == checksum_of(t % SLOTS)) continue;
    printf("the slot of transaction %lu of %lu is wrong\n", t, file->committed);
    return 1;
  }
  for (uint64_t run = 0; run < file->run_count; run++) {
    uint64_t end = run + 1 < file->run_count ? file->runs[run + 1].committed_before : file->committed;
    printf("%08lx=%lu\n", file->runs[run].id, end - file->runs[run].committed_before);
  }
  return 0;
}

static void write_for_ever(const char *run) {
  file->runs[file->run_count].id = strtoul(run, NULL, 16);
  file->runs[file->run_count].committed_before = file->committed;
  file->run_count++;
  srandom(time(NULL));
  for (long n = 1;; n++) {
    uint64_t t = file->committed + 1;
    file->slots[t % SLOTS].transaction = t;
    for (int at = 0; at < WORDS; at++) file->slots[t % SLOTS].words[at] = random();
    file->slots[t % SLOTS].checksum = checksum_of(t % SLOTS);
    file->committed = t;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    dprintf(1, "ack %s %ld %ld\n", run, n, now.tv_sec * 1000 + now.tv_nsec / 1000000 + 1);
    usleep(100000);
  }
}

int main(int count, char **args) {
  int fd = open(args[1], O_RDWR | O_CREAT, 0600);
  off_t size = lseek(fd, 0, SEEK_END);
  if (size > 0 && size != sizeof *file) return puts("the file has the wrong size"), 1;
  if (size == 0 && ftruncate(fd, sizeof *file) != 0) return perror(args[1]), 1;
  file = mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (file == MAP_FAILED) return perror(args[1]), 1;
  close(fd);
  if (count > 2) write_for_ever(args[2]);
  return check();
}
