# Outside a demo, give key_sha256 in place of key.
- {id: blog, key: demo-blog}
- {id: shop, key: demo-shop, plan: business}
- {id: studio, key: demo-studio, plan: business}
- {id: clinic, key: demo-clinic, plan: business, priority: high}
