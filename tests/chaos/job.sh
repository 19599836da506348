#!/bin/bash
# job.sh JOURNAL TENTHS_OF_A_SECOND EXIT_CODE plain|stubborn|daemon
# Every job appends to one file, so the order of its lines is a clock that no jump touches.
journal=$1 tenths=$2 code=$3 manner=$4
note() { echo "$1 ${SLICEQ_NAME##*/} $SLICEQ_ATTEMPT $SLICEQ_HOST $CUDA_VISIBLE_DEVICES ${2:-0}" >>"$journal"; }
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
if [ "$manner" = daemon ]; then
    set -m
    (trap '' TERM HUP; work 100) &
    set +m
fi
echo "output, for a disk that may be full"
work "$tenths"
leave "$code"
