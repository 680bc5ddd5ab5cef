#!/bin/sh
# Call a partner through Weir, which waits, pauses and retries. Only the base URL changes.
#
#   weir serve --egress --upstream https://api.example.com --limit 10/s
#   sh egress.sh /a /b
set -eu

for path; do
	curl -fsS -o /dev/null -w '%{http_code}\n' "${PARTNER_URL:-http://127.0.0.1:8080}$path"
done
