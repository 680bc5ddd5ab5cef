package admin

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestATypedCallerIsReadAsItWasMeant(t *testing.T) {
	for line, want := range map[string]string{
		`client.id="acme"`:                "map[client.id:acme]",
		` client.id = 'acme' `:            "map[client.id:acme]",
		`client.id=“acme”`:                "map[client.id:acme]",
		"a=1, b=2":                        "map[a:1 b:2]",
		"a=1,b=2":                         "map[a:1 b:2]",
		"a=1 b=2,":                        "map[a:1 b:2]",
		`a="1, c=3" b="x\ny"`:             "map[a:1, c=3 b:x\ny]",
		`user="corp\kim"`:                 `map[user:corp\kim]`,
		"user=o'brien":                    "map[user:o'brien]",
		"user= ip=::1":                    "map[ip:::1 user:]",
		"body.phone=07911 123456 ip=::1":  "map[body.phone:07911 123456 ip:::1]",
		"header.x-key=a,b==":              "map[header.x-key:a,b==]",
		"header.authorization=Basic YWI=": "map[header.authorization:Basic YWI=]",
		"203.0.113.9":                     "map[ip:203.0.113.9]",
		"ip 2001:db8::/64":                "map[ip:2001:db8::/64]",
		`"ada"`:                           "map[user:ada]",
	} {
		got := map[string]string{}
		if err := ParseCaller(got, line, "user"); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v; want %s", line, got, err, want)
		}
	}
	for line, cause := range map[string]string{"sesame": "not name=value", `a="1" sesame`: "not name=value", "a=1 a=2": "twice"} {
		err := ParseCaller(map[string]string{}, line, "")
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v, want an error with %q", line, err, cause)
		}
	}
}

func FuzzAQuotedValueIsReadWhole(f *testing.F) {
	f.Add(`x", b=3`)
	f.Fuzz(func(t *testing.T, value string) {
		_ = ParseCaller(map[string]string{}, value, "user") // it must not panic
		got, want := map[string]string{}, map[string]string{"a": value, "b": "2"}
		if err := ParseCaller(got, fmt.Sprintf("a=%q, b=2", value), ""); utf8.ValidString(value) && !maps.Equal(got, want) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
