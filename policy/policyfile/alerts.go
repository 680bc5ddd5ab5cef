package policyfile

import "github.com/weir/weir/policy"

func (d *decoder) alerts(v value) *policy.Alerts {
	var a policy.Alerts
	d.Object(v, fields{
		"url":        func(v value) { a.URL = d.url(v) },
		"secret_env": func(v value) { a.Secret = d.env(v) },
	})
	if a.URL == "" || a.Secret == "" {
		d.Failf(v, "it needs url, and secret_env, the variable that holds the secret to sign events with")
	}
	return &a
}
