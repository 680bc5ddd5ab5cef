# Weir reads this file again when it changes. Outside a demo, list only digests:
#
#   printf %s "$KEY" | sha256sum
- {id: acme, key: demo-acme}
- {id: acme, key_sha256: 0f6ef3a1c3c44c2ebda0cd37ec10be0c0832c7b639dd11f0193c9337a22f19a2} # demo-acme-2
- {id: trial, key: demo-trial, quota: 25/month}
