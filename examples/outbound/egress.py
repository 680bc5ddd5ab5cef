"""Call a partner through Weir, which waits, pauses and retries. Only the base URL changes.

    weir serve --egress --upstream https://api.example.com --limit 10/s
    python3 egress.py /a /b
"""

import os
import sys
import urllib.request

PARTNER = os.environ.get("PARTNER_URL", "http://127.0.0.1:8080")

for path in sys.argv[1:]:
    # The timeout has to cover Weir's --max-wait as well as the partner's own time.
    with urllib.request.urlopen(PARTNER + path, timeout=90) as answer:
        print(answer.status)
