#!/bin/sh
# Slurm's Epilog: takes back what prolog.sh recorded.
PATH=/usr/bin:/bin
folder=${JOB_MAPPING_DIR:-/run/stepwatch-slurm}

forget() {
    umask 022
    cd "$folder" && exec 9>.lock && flock -w 10 9 || return
    for gpu in $(grep -slxF "$SLURM_JOB_ID" [0-9]*); do
        if grep -vxF "$SLURM_JOB_ID" "$gpu" >.draft; then mv .draft "$gpu"; else rm "$gpu" .draft; fi
    done
    rm -f "job-$SLURM_JOB_ID"
}

[ -d "$folder" ] && (forget)
# An epilog that fails drains the node.
exit 0
