# A service's container. It checks the data that it finds, and then writes numbered transactions until it is stopped.
# program.sh gives the functions start, check, holdings, write and stop. history.ts explains the lines of /suite/history.
# With the argument "inspect", it only checks, and prints its line.
. /suite/program.sh
run=$(cut -c1-8 /proc/sys/kernel/random/uuid)
if [ "$1" = inspect ]; then
  exec 3>&1
else
  # Every process of the container inherits the lock, so the kernel tells whether another container is still alive.
  exec 3>>/suite/history 9>>/suite/lock
  /suite/lock-input <&9 || echo "twin $run" >&3
fi
trap 'stop; exit' INT TERM

if ! { start && check && holdings >/tmp/holdings; } >/tmp/check 2>&1; then
  echo "damaged $run $(tail -n 8 /tmp/check | tr '\n' ' ')" >&3
  exit 1
fi
echo "start $run $(tr '\n' ' ' </tmp/holdings)" >&3
[ "$1" != inspect ] || exit 0
write &
wait $!
