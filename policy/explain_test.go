package policy_test

import (
	"fmt"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func TestExplainGivesEachRuleAReasonAndChargesNothing(t *testing.T) {
	five := limit("5/min")
	p := newPolicy(t,
		rule{Name: "api", Limit: five, Plans: map[string]weir.Limit{"pro": limit("9/min")}},
		rule{Name: "login", Match: match{"path": {"/login", "/otp"}}, Limit: five},
		rule{Name: "writes", Match: match{"method": {"POST"}}, Limit: five},
		rule{Name: "per-ip", Unless: match{"path": {"/api"}}, Limit: five},
		rule{Name: "users", Key: byUser, OnMissing: policy.MissingSkip, Limit: five},
		rule{Name: "trial", Key: []string{"body.a"}, Action: policy.ActionShadow, Limit: five})
	src := attrs{"path": "/api", "plan": "pro"}
	e, err := p.Explain(t.Context(), src, policy.Request{})
	if err != nil {
		t.Fatal(err)
	}
	for i, reason := range []string{
		`the limit of the plan "pro"`,
		"path does not match /login or /otp",
		"match needs method, which the request lacks",
		"unless exempts the request",
		"it is skipped, as the request lacks its key (user)",
		`it cannot judge the request: bad request: rule "trial" needs the attribute body.a`,
	} {
		want(t, e.Rules[i].Rule, e.Rules[i].Reason, reason)
		want(t, "applies", e.Rules[i].Standing != nil, i == 0)
	}
	want(t, "charged", used(t, p, src), "[0]")
}

func TestWarnings(t *testing.T) {
	for _, c := range []struct {
		rule   rule
		fields string
	}{
		{rule{Cost: []policy.Cost{{Amount: 10}}, Plans: map[string]weir.Limit{"all": weir.Unlimited()}}, "[]"},
		{rule{Cost: []policy.Cost{{Amount: 11}}}, "[rules[0].cost[0]]"},
		{rule{Cost: []policy.Cost{{Amount: 9}}, Reserve: map[policy.Priority]float64{"high": 20}}, "[rules[0].cost[0]]"},
		{rule{Cost: []policy.Cost{{Amount: 5}}, Plans: map[string]weir.Limit{"free": limit("4/s")}}, "[rules[0].cost[0]]"},
		{rule{Match: match{"path": {"/api/v1/*", "/api"}}, Unless: match{"path": {"/api/*"}}}, "[rules[0].unless]"},
		{rule{Match: match{"path": {"/api/*"}}, Unless: match{"path": {"/api/v1/*"}}}, "[]"},
		{rule{Match: match{"ip": {"10.1.0.0/16"}}, Unless: match{"ip": {"private"}}}, "[rules[0].unless]"},
		{rule{Match: match{"ip": {"10.0.0.0/7"}}, Unless: match{"ip": {"private"}}}, "[]"},
		{rule{Match: match{"user": {"absent"}}, Key: byUser, OnMissing: policy.MissingSkip}, "[rules[0].match.user]"},
		{rule{Match: match{"country": {"AQ"}}}, "[rules[0].match.country]"},
		{rule{Key: []string{"X-Api-Key"}, Match: match{"user-agent": {"curl*"}}}, "[rules[0].key[0] rules[0].match.user-agent]"},
		{rule{Match: match{"path": {"/v1/models/m:predict"}}}, "[]"},
		{rule{LimitFrom: "query.limit"}, "[rules[0].limit_from]"},
		{rule{Action: policy.ActionShadow, MaxDelay: 1}, "[]"},
		{rule{Action: policy.ActionDegrade, MaxDelay: 1}, "[rules[0].action]"},
		{rule{Key: []string{"ip", "jwt.sub"}, LimitFrom: "client.quota"}, "[rules[0].key[1] rules[0].limit_from]"},
	} {
		c.rule.Name, c.rule.Limit = "r", limit("10/s")
		var fields []string
		for _, w := range newPolicy(t, c.rule).Warnings() {
			fields = append(fields, w.Field)
		}
		want(t, fmt.Sprintf("%+v", c.rule), fmt.Sprint(fields), c.fields)
	}
}
