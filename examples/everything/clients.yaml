# Outside a demo, give key_sha256 in place of key.
- {id: hobby, key: demo-hobby, plan: free}
- {id: startup, key: demo-startup, plan: pro}
- {id: bank, key: demo-bank, plan: enterprise, priority: high}
- {id: trial, key: demo-trial, plan: free, quota: 5/month}
