#!/bin/bash
# JOURNAL=FILE job.sh TENTHS_OF_A_SECOND EXIT_CODE plain|stubborn|daemon|stops-keeper|kills-keeper
# Every job appends to one file, so the order of its lines is a clock that no jump touches. So is the machine's uptime.
journal=${JOURNAL:?} tenths=$1 code=$2 manner=$3
note() {
    read -r uptime _ </proc/uptime
    echo "$1 ${SLICEQ_NAME##*/} $SLICEQ_ATTEMPT $SLICEQ_HOST $CUDA_VISIBLE_DEVICES ${2:-0} $uptime" >>"$journal"
}
leave() { trap '' TERM; note exit "$1"; exit "$1"; }
work() { for ((left = $1; left > 0; left--)); do read -r -t 0.1 -u "$never"; note alive; done; }

[ "$manner" = stubborn ] && trap '' TERM || trap 'leave 143' TERM
note begin
exec {never}<>"$journal.never"
# The kernel holds these locks until the job's last process is gone, so no overlap is too short to show.
for chip in ${CUDA_VISIBLE_DEVICES//,/ }; do
    exec {lock}>>"$journal.$SLICEQ_HOST.$chip"
    flock --nonblock --conflict-exit-code 99 "$lock"
    [ $? != 99 ] || note clash "$chip"
done
case $manner in
daemon)
    set -m
    (trap '' TERM HUP; work 100) &
    set +m
    ;;
stops-keeper) note stop; kill -STOP $PPID ;;
kills-keeper) note kill; kill -KILL $PPID ;;
esac
echo "output, for a disk that may be full"
work "$tenths"
leave "$code"
