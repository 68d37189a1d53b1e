#!/bin/sh
# One job: it takes work until the study is done. Try: sh job.sh & sh job.sh & wait
set -eu
export LC_ALL=C

# One number or word out of flat JSON. With jq at hand, use that.
field() { printf '%s' "$1" | sed -n "s/.*\"$2\": \"\{0,1\}\([^,}\"]*\).*/\1/p"; }

while :; do
    work=$(forktune ask study.toml --lease 600)
    case $(field "$work" status) in
        done) exit 0 ;;
        wait) sleep 0.5; continue ;;
    esac
    trial=$(field "$work" trial) attempt=$(field "$work" attempt) step=$(field "$work" start_step)
    decision=continue
    while [ "$decision" = continue ] && [ "$step" -lt "$(field "$work" horizon)" ]; do
        step=$((step + 1))
        # Real training would load the work's "checkpoint" first, and save one here.
        loss=$(awk -v x="$(field "$work" x)" -v t="$step" 'BEGIN { print x * x + 1 / t }')
        answer=$(forktune report study.toml "$trial" "$step" "$loss" \
            --attempt "$attempt" --checkpoint "model-$trial-$step")
        decision=$(field "$answer" decision)
    done
    if [ "$decision" = continue ]; then forktune tell study.toml "$trial" --attempt "$attempt"; fi
done
