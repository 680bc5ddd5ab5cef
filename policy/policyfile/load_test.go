package policyfile_test

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/policyaccess"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/policy/policyfile"
	"github.com/weir/weir/policy/policyfile/internal/fetch/fetchtest"
)

//go:embed testdata/sample.yaml
var sample string

func sampleRules() []policy.Rule {
	unless := policy.Match{"path": {"/café"}}
	rules := []policy.Rule{
		{Name: "bad-actors", Match: policy.Match{"ip": {"203.0.113.0/24"}}, OnMissing: policy.MissingIP, Limit: weir.MustLimit("blocked")},
		{Name: "per-ip", Unless: unless, Key: []string{"ip"}, OnMissing: policy.MissingIP, Limit: weir.MustLimit("10/s burst 50")},
		{
			Name: "slow", Unless: unless, Key: []string{"ip"}, OnMissing: policy.MissingIP, Limit: weir.MustLimit("1/s"),
			MaxDelay: 2 * time.Minute, Cost: []policy.Cost{{Amount: 1000}},
		},
		{
			Name: "api", Match: policy.Match{"path": {"/v1/{model}/*"}, "header.x-version": {"1.10"}},
			Key: []string{"header.x-api-key", "path.model"}, OnMissing: policy.MissingReject, Limit: weir.MustLimit("60/hour"),
			Cost: []policy.Cost{{Match: policy.Match{"method": {"POST", "PUT"}}, Amount: 50}, {Attribute: "query.n"}},
		},
	}
	for i := range rules {
		rules[i].Action = policy.ActionReject
	}
	return rules
}

func TestFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	for name, text := range map[string]string{
		"clean":           sample,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(sample, "\n", "\r"),
		"UTF-16":          inUTF16(sample),
		"spaces, blanks":  strings.ReplaceAll(sample, "\n", "  \n\n"),
		"no last newline": strings.TrimSpace(sample),
		"document marks":  "---\n" + sample + "---\n",
		"letter case":     strings.NewReplacer("rules", "Rules", "limit", "LIMIT", "reject", "Reject", "path:", "Path:", "private", "Private").Replace(sample),
	} {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		p, err := policyfile.Load(path)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if got := p.Rules(); !reflect.DeepEqual(got, sampleRules()) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, sampleRules())
		}
		for addr, want := range map[string]bool{"10.0.0.1": true, "::ffff:198.51.100.7": true, "198.51.100.8": false} {
			if policyaccess.Of(p).Trusts(netip.MustParseAddr(addr)) != want || policyaccess.Of(p).ClientIPHeader() != "X-Real-Ip" {
				t.Errorf("%s: the header is %s, and trust in %s should be %v", name, policyaccess.Of(p).ClientIPHeader(), addr, want)
			}
		}
	}
}

func TestDefaults(t *testing.T) {
	p, err := policyfile.Parse("p.yaml", []byte("rules: []"))
	if err != nil || policyaccess.Of(p).Trusts(netip.MustParseAddr("127.0.0.1")) || policyaccess.Of(p).ClientIPHeader() != "X-Forwarded-For" {
		t.Errorf("got %+v, %v; want no trusted proxy", p, err)
	}
	if _, err := policyfile.Load(filepath.Join(t.TempDir(), "none.yaml")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a missing file", err)
	}
}

// ruleWith returns a policy that has lines from line 4 on, inside a rule.
func ruleWith(lines ...string) string {
	return "rules:\n  - name: a\n    limit: 1/s\n    " + strings.Join(lines, "\n    ") + "\n"
}

var faults = []struct {
	text    string
	line    int
	mention string
}{
	{"", 0, "empty"},
	{"# nothing\n", 0, "empty"},
	{"trusted_proxies: private", 1, "needs rules"},
	{"rules:\n", 1, "no value"},
	{"- a", 1, "not a list"},
	{"rules: []\n---\nrules: []", 2, "second YAML document"},
	{"```yaml\nrules: []\n```", 1, "remove the ```"},
	{"rules:\n  - name:\u00a0a\n    limit: 1/s", 3, "line 2 has a no-break space"},
	{"rules:\n\t- name: a", 2, "tabs"},
	{"rules: []\n# caf\xe9\n", 0, "save the file as UTF-8"},
	{"rules: []\ntrustedProxies: []", 2, `did you mean "trusted_proxies"?`},
	{"rules: []\ntrusted_proxies:\n - private\n - 10.0.0.0/33", 4, `"10.0.0.0/33" is not an address`},
	{"rules: []\nclient_ip_header: X-Real-IP", 2, "trusted_proxies"},
	{"rules:\n  - limit: 1/s", 2, "needs a name"},
	{"rules:\n  - name: a", 2, "needs a limit"},
	{"rules:\n  - name: a\n    limit: 1,5/s", 3, "1,5/s"},
	{"rules:\n  - {name: 'a\"b', limit: 1/s}", 2, "printable ASCII"},
	{"rules:\n  - {name: a, limit: 1/s}\n  - {name: A, limit: 1/s}", 3, "also named"},
	{"rules:\n  - {name: a, limit: 1/day, max_delay: 1s}", 2, "only a bucket"},
	{ruleWith("mach: {path: /a}"), 4, `rules[0]: unknown field "mach"; did you mean "match"?`},
	{ruleWith("algorithm: x"), 4, "fallback, headers, history, key, limit"},
	{ruleWith("Limit: 2/s"), 4, "given twice, first on line 3"},
	{ruleWith("key:"), 4, "no value"},
	{ruleWith("key: heder.x-api-key"), 4, `did you mean "header"?`},
	{ruleWith("key: user, ip"), 4, "as a list"},
	{ruleWith("key:", "- ip", "- response.status"), 6, "not known yet"},
	{ruleWith("match: {path: '/{model}'}", "key: path.modle"), 5, `did you mean "path.model"?`},
	{ruleWith("on_missing: skp"), 4, `did you mean "skip"?`},
	{ruleWith("match: /a"), 4, "takes fields"},
	{ruleWith("match: {method: POST, PUT}"), 4, "no value"},
	{ruleWith("match:", "  method: POST, PUT"), 5, "as a list"},
	{ruleWith("match:", "  qeury.a: b"), 5, `did you mean "query"?`},
	{ruleWith("match:", "  header.A: b", "  header.a: c"), 6, "given twice"},
	{ruleWith("match:", "  host: *.example.com"), 5, "quote a value"},
	{ruleWith("match:", "  host: https://example.com"), 5, "not a host"},
	{ruleWith("match:", "  method: !GET"), 5, "YAML tag"},
	{ruleWith("unless:", "  path: []"), 5, "list is empty"},
	{ruleWith("unless:", "  path:", "  - /a", "  - b"), 7, "must start with /"},
	{ruleWith("match: {path: '/a?b=1'}"), 4, "query.<name>"},
	{ruleWith("match: {path: '/a{b}'}"), 4, "whole segment"},
	{ruleWith("cost: -5"), 4, "-5 is not a cost"},
	{ruleWith("cost: 1.5"), 4, "whole number"},
	{ruleWith("cost:", "- match: {path: /a}"), 5, "needs a cost"},
	{ruleWith("cost:", "- cost: 1", "- {match: {path: /a}, cost: 2}"), 6, "never reached"},
	{ruleWith("sync: periodc"), 4, `did you mean "periodic"?`},
	{ruleWith("sync_every: 1s"), 4, "without sync: periodic"},
	{ruleWith("sync: lease", "sync_every: 1s"), 5, "without sync: periodic"},
	{ruleWith("sync: Periodic", "sync_every: 0s"), 5, "more than 0s"},
	{ruleWith("sync: periodic", "sync_every: 100"), 5, "not a span of time"},
	{ruleWith("sync: periodic", "sync_every: 61s"), 5, "1ms to 1min"},
	{ruleWith("sync: periodic", "sync_every: 999us"), 5, "1ms to 1min"},
	{"rules:\n  - name: a\n    limit: 1/s sliding-log\n    sync: periodic", 4, "only buckets"},
	{"rules:\n  - name: a\n    limit: 1 concurrent\n    sync: periodic", 4, "only buckets"},
	{ruleWith("max_delay: 2"), 4, "not a span of time"},
	{ruleWith("max_delay: -2s"), 4, "negative"},
	{ruleWith("key: User") + "attributes: {user: bearer}", 4, "spell them alike"},
	{ruleWith("match: {ｐａｔｈ: /a}"), 4, `not the attribute "path"`},
	{ruleWith("headers: never"), 4, "neither true nor false"},
	{ruleWith("reserve: {high: 0.2}"), 4, "not a percentage"},
	{ruleWith("reserve: {hihg: 20%}"), 4, `did you mean "high"?`},
	{ruleWith("response: {body: {error: busy}}"), 4, "put JSON in quotes"},
	{ruleWith("response: {status: busy}"), 4, "not an HTTP status"},
	{ruleWith("plans:", "  pro: 1/s", "  Pro: 2/s"), 6, "given twice"},
	{ruleWith("action: shado"), 4, `did you mean "shadow"?`},
	{ruleWith("key: body.phone", "normalize: phone UK"), 5, "such as GB"},
	{ruleWith("match: {path: '/users/:id'}"), 4, "write /{name}"},
	{ruleWith("match: {path: '/" + strings.Repeat("a*", 33) + "'}"), 4, "over 32 of * and {"},
	{ruleWith("match: {country: uk}"), 4, "such as GB"},
	{ruleWith("unless: {country: Germany}"), 4, "two-letter"},
	{ruleWith("refund_if: {status: 5xx}"), 4, "is response.status"},
	{ruleWith("match: {" + strings.Repeat("n", 257) + ": a}"), 4, "over 256 bytes"},
	{"rules: []\nattributes:\n  a: [" + strings.Repeat("b, ", 8) + "]\n  b: [" + strings.Repeat("c, ", 8) + "]", 3, "over 64 attributes"},
	{"%TAG ! tag:example.com,2027:\n---\nrules: []", 0, "%TAG"},
	{"rules: []\nclients: {file: none.yaml}", 2, "needs by"},
	{"rules: []\nclients: {by: bearer}", 2, "either file or url"},
	{"rules: []\nclients:\n  by: bearer\n  file: none.yaml", 4, "none.yaml"},
	{"rules: []\nclients: {by: bearer, file: .}", 2, "not a regular file"},
	{"rules: []\nclients: {by: bearer, file: a, ttl: 1s}", 2, "goes with url"},
	{"rules: []\nclients: {by: bearer, url: accounts.test}", 2, "https://"},
	{"rules: []\nclients:\n  url: http://a.test\n  by: heder.key", 4, `did you mean "header"?`},
	{"rules: []\njwt: {issuer: a}", 2, "one of jwks"},
	{"rules: []\njwt: {jwks: 'https://id.test'}", 2, "issuer or audience"},
	{"rules: []\njwt: {secret_env: WEIR_TEST_UNSET}", 2, "environment variable"},
	{"rules: &a [*a]", 1, "contains itself"},
	{"rules: " + strings.Repeat("[", 33) + strings.Repeat("]", 33), 1, "nested more than 32"},
}

func wantFault(t *testing.T, text string, line int, mention string) {
	t.Helper()
	_, err := policyfile.Parse("p.yaml", []byte(text))
	where := strings.TrimSuffix(fmt.Sprintf("p.yaml:%d", line), ":0") + ": "
	if err == nil || !strings.HasPrefix(err.Error(), where) || !strings.Contains(err.Error(), mention) {
		t.Errorf("%.200q:\n got %.300v\nwant %s...%s", text, err, where, mention)
	}
}

func TestFaultNamesFileLineAndCause(t *testing.T) {
	for _, f := range faults {
		wantFault(t, f.text, f.line, f.mention)
		wantFault(t, "\ufeff"+strings.ReplaceAll(f.text, "\n", "\r\n"), f.line, f.mention)
	}
}

func TestOversizedFileIsRefused(t *testing.T) {
	wantFault(t, strings.Repeat(" ", 8<<20+1), 0, "over 8 MiB")
	wantFault(t, "rules: ["+strings.Repeat("a,", 1<<18), 0, "the file is over 262144 values")
	wantFault(t, "a: &a '"+strings.Repeat("*", 1<<10)+"'\nb: ["+strings.Repeat("*a,", 1<<8)+"]", 1, "aliases written out")
	wantFault(t, "rules: "+strings.Repeat("[", 100_000), 0, "depth")
	wantFault(t, "a: &a "+strings.Repeat("x", 1<<16)+"\nb: ["+strings.Repeat("*a,", 300)+"]", 1, "aliases written out")
	laughs := "{a0: &a0 x"
	for i := range 12 {
		laughs += fmt.Sprintf(", a%d: &a%[1]d [%s]", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	wantFault(t, laughs+"}", 1, "aliases written out")
}

func TestOversizedNamedFileIsRefusedUnread(t *testing.T) {
	for section, mebibytes := range map[string]int64{
		"jwt: {key_file: big}": 1, "jwt: {secret_file: big}": 1, "clients: {by: bearer, file: big}": 512, "geoip: big": 512,
	} {
		path := save(t, "rules: []\n"+section)
		write(t, beside(path, "big"), "")
		if err := os.Truncate(beside(path, "big"), mebibytes<<20+1); err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if _, err := policyfile.Load(path); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("big: the file is over %d MiB", mebibytes)) {
			t.Errorf("%s: got %v", section, err)
		}
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 64<<20 {
			t.Errorf("%s: it took %d bytes", section, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestEscapedColonMatchesAColon(t *testing.T) {
	p := must(policyfile.Parse("p.yaml", []byte("rules: [{name: a, match: {path: '/%3Aa/*'}, unless: {path: '/%3Aa/b'}, limit: blocked}]")))
	if decide(t, p, policy.Map{"path": "/:a/c"}).Allowed || !decide(t, p, policy.Map{"path": "/:a/b"}).Allowed {
		t.Error("want only /:a/c to be blocked")
	}
}

func FuzzParse(f *testing.F) {
	fetchtest.Serve(f, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"id": 1}`) })
	f.Add(sample, "/V1/a%2Fb/../c")
	f.Add(fullSample, "+44 7911 123456")
	for _, fault := range faults {
		f.Add(fault.text, "/a")
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		p, err := policyfile.Parse("p.yaml", []byte(text))
		if err != nil {
			if fault, ok := errors.AsType[*policyfile.Error](err); !ok || fault.File != "p.yaml" {
				t.Fatalf("the error names no file: %v", err)
			}
			return
		}
		src := policy.Map{}
		for _, a := range p.Attributes() {
			if a.Kind != policy.KindJWT && a.Kind != policy.KindClient {
				src[a.Name] = value
			}
		}
		src["ip"] = "192.0.2.1"
		if _, err := p.Decide(t.Context(), src, policy.Request{}); err != nil && !errors.Is(err, policy.ErrBadRequest) {
			t.Fatalf("a policy that loaded cannot decide: %v", err)
		}
	})
}
