#!/bin/sh
# Slurm's Prolog: records which job has which GPU, and the job's user and account.
PATH=/usr/bin:/bin
folder=${JOB_MAPPING_DIR:-/run/stepwatch-slurm}

# The daemon reads at any moment, so each file is replaced whole.
record() {
    umask 022
    mkdir -p "$folder" && cd "$folder" && exec 9>.lock && chmod 600 .lock && flock -w 10 9 || return
    printf 'user=%s\naccount=%s\n' "$SLURM_JOB_UID" "$SLURM_JOB_ACCOUNT" >.draft
    mv .draft "job-$SLURM_JOB_ID"
    for gpu in $(echo "$SLURM_JOB_GPUS" | tr , ' '); do
        { grep -svxF "$SLURM_JOB_ID" "$gpu"; echo "$SLURM_JOB_ID"; } >.draft
        mv .draft "$gpu"
    done
}

[ -n "$SLURM_JOB_GPUS" ] && (record)
# A prolog that fails drains the node, and monitoring is not worth that.
exit 0
