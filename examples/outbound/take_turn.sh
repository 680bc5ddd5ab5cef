#!/bin/sh
# Call a partner no faster than a limit that every process shares. Needs curl and jq.
#
#   weir serve --limit "10/s burst 1"
#   sh take_turn.sh https://api.example.com/a https://api.example.com/b
set -eu

for url; do
	host=$(echo "$url" | cut -d/ -f3)
	question=$(jq -n --arg key "$host" '{attributes: {key: $key}, max_wait_ms: 30000}')
	# A turn that is further off gets 429, which ends the script.
	answer=$(curl -fsS "${WEIR_URL:-http://127.0.0.1:8081}/v1/check" -d "$question")
	sleep "$(echo "$answer" | jq '.delay_ms / 1000')"
	curl -fsS -o /dev/null -w '%{http_code}\n' "$url"
done
