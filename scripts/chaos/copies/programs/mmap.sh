# The program in mmap-ring.c.
start() { :; }
check() { /suite/mmap-ring /data/ring; }
holdings() { /suite/mmap-ring /data/ring; }
write() { /suite/mmap-ring /data/ring "$run" >&3; }
stop() { :; }
