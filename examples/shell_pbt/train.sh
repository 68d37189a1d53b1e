#!/bin/sh
# A stand-in for training: a large rate shrinks the loss fast, but leaves a high floor.
set -eu
export LC_ALL=C # so that awk prints 0.5, never 0,5
lr=$1
loss=10
# The checkpoint holds only the model. The rate comes from the arguments, so a mutation holds.
if [ -n "${FORKTUNE_CHECKPOINT:-}" ]; then loss=$(cat "$FORKTUNE_CHECKPOINT"); fi

step=$FORKTUNE_START_STEP
while [ "$step" -lt "$FORKTUNE_HORIZON" ]; do
    step=$((step + 1))
    loss=$(awk -v loss="$loss" -v lr="$lr" 'BEGIN { printf "%.17g", loss * (1 - lr) + lr * lr }')
    saved=$FORKTUNE_CHECKPOINT_DIR/step-$step
    echo "$loss" > "$saved"
    printf 'forktune: {"step": %d, "value": %s, "checkpoint": "%s", "wait": true}\n' \
        "$step" "$loss" "$saved"
    read -r answer
    [ "$answer" = continue ] || exit 0
done
