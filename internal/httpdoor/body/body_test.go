package body

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const (
	jsonType   = "application/json"
	formType   = "application/x-www-form-urlencoded"
	partsType  = "multipart/form-data; boundary=B"
	eventsType = "text/event-stream; charset=utf-8"
)

// parts makes a multipart form of what follows each "name=".
func parts(entries ...string) string {
	var b strings.Builder
	for _, entry := range entries {
		b.WriteString("--B\r\nContent-Disposition: form-data; name=" + entry + "\r\n")
	}
	return b.String() + "--B--\r\n"
}

func field(label, query, data, name string) (string, error) {
	r, err := ParseRequest(http.Header{"Content-Type": {label}}, query, []byte(data))
	if err != nil {
		return "", err
	}
	return r.Field(name)
}

type requestCase struct{ label, query, data, name, want string }

var readable = []requestCase{
	{"", "next=1", "", "account", ""},
	{jsonType, "", `{"x":{"account":"ann"}}`, "account", ""},
	{jsonType, "", `{"account":null}`, "account", ""},
	{jsonType, "", `{"account":" "}`, "account", ""},
	{formType, "", "user=ann&user[id]=7", "user.email", ""},
	{formType, "", "to[1]=a&to[0]=b", "to.0", "b"},
	{jsonType, "next=1;2", `{"password":"{\"account\":1}","account":"ann"}`, "account", "ann"},
	{jsonType, "", bom + "\r\n{\r\n \"ACCOUNT\" : \"\\u0061nn\"\r\n}\r\n", "account", "ann"},
	{jsonType, "", `{"\u0061ccount":"ann","x":{"account":"b"},"y":[{"account":"c"}]}`, "Account", "ann"},
	{"Application/vnd.api+JSON; charset=UTF-8", "", `{"user":{"id":7,"email":"zoë"}}`, "user.email", "zoë"},
	{jsonType, "", `{"to":[["x"],{"n":true}]}`, "to.1.n", "true"},
	{jsonType, "", `{"id":1.00e2}`, "id", "100"},
	{jsonType, "", `{"id":12345678901234567890}`, "id", "12345678901234567890"},
	{formType, "", "p=%zz;1&%61ccount=a+n%6e", "account", "a nn"},
	{formType, "", "%%41+%2B%4z%4%25%62=ann", "%a +%4z%4%b", "ann"},
	{formType + "; charset=ISO-8859-1", "", "user%5Bemail%5D=ann", "user.email", "ann"},
	{partsType, "", parts("\"f\"; filename=\"a\"\r\n\r\n\x00", "\"account\"\r\n\r\nann"), "account", "ann"},
}

var unreadable = []requestCase{
	{"", "account=ann", "", "account", "query string"},
	{jsonType, "account=ann", `{}`, "account", "query string"},
	{formType, "ACCOUNT[]=ann", "x=1", "account", "query string"},
	{formType, "", "user+id=a", "user_id", "only some servers"},
	{formType, "", "to[]=a", "to.0", "only some servers"},
	{formType, "", "to=a", "to.0", "only some servers"},
	{formType, "", "to[][n]=a", "to.0.n", "only some servers"},
	{jsonType, "", `{"account":["a"]}`, "account", "one string"},
	{jsonType, "", `{"account":{"$ne":1}}`, "account", "one string"},
	{jsonType, "", `{"account":"` + strings.Repeat("a", maxValue) + `"}`, "account", "64 KiB"},
	{jsonType, "", `{"account":"a\u0000b"}`, "account", "UTF-8"},
	{jsonType, "", `{"account":"a","account":"a"}`, "account", "more than once"},
	{jsonType, "", `{"account":"a","ACCOUNT":null}`, "account", "more than once"},
	{jsonType, "", `{"account":"a","\u0041ccount":"b"}`, "account", "more than once"},
	{jsonType, "", `{"sku":"a","ſ\u212au":"b"}`, "sku", "more than once"},
	{jsonType, "", `{"u":{"e":"a"},"U":"b"}`, "u.e", "more than once"},
	{jsonType, "", `{"u":{"e":"a"},"u.e":"b"}`, "u.e", "more than once"},
	{jsonType, "x=1;%41ccount=b", `{"account":"a"}`, "account", "more than once"},
	{jsonType, "", `{"account":"a"}{"account":"b"}`, "account", "valid JSON"},
	{jsonType, "", `[{"account":"a"}]`, "account", "valid JSON"},
	{jsonType, "", "{\"account\":\"a\xff\"}", "account", "valid JSON"},
	{jsonType, "", `{"account":"a","x":` + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000) + "}", "account", "valid JSON"},
	{jsonType, "", "account=a", "account", "valid JSON"},
	{jsonType + "; charset=utf-7", "", `{"account":"a"}`, "account", "charset"},
	{"", "", `{"account":"a"}`, "account", "Content-Type"},
	{"text/plain", "", "account=a", "account", "Content-Type"},
	{formType, "", ` {"account":"b","x":"&account=a&"}`, "account", "looks like JSON"},
	{formType, "", "\xff\xfe{\x00&account=a&", "account", "valid form"},
	{formType, "", "account=a&+Account=b", "account", "more than once"},
	{formType, "account[]=b", "account=a", "account", "more than once"},
	{formType, "", "user_id=a&user.id=b", "user_id", "more than once"},
	{formType, "", "account=a&account%00%=b", "account", "more than once"},
	{formType, "", "account[]=a", "account", "one string"},
	{formType, "", "account=a;1", "account", "semicolon"},
	{formType, "", "account=a%", "account", "escape"},
	{formType + "; charset=iso-8859-1", "", "account=zo%C3%AB", "account", "UTF-8"},
	{formType, "", "account=a" + strings.Repeat("&x", maxPairs), "account", "10,000"},
	{jsonType, strings.Repeat("x&", maxPairs+1), `{"account":"a"}`, "account", "10,000"},
	{partsType, "", parts(slices.Repeat([]string{"x\r\n\r\n"}, maxPairs+1)...), "account", "10,000"},
	{partsType, "", parts("account\r\n\r\na", "ACCOUNT\r\n\r\nb"), "account", "more than once"},
	{partsType, "", parts("account; filename=f\r\n\r\na"), "account", "one string"},
	{partsType, "", parts("account\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n=61"), "account", "UTF-8"},
	{partsType, "", parts("account\r\n\r\na", "account; name*=utf-8''x\r\n\r\nb"), "account", "multipart"},
	{partsType, "", parts("account\r\n\r\na") + parts("account\r\n\r\nb"), "account", "multipart"},
	{partsType, "", strings.TrimSuffix(parts("account\r\n\r\na"), "--B--\r\n"), "account", "multipart"},
}

func TestFieldIsFoundHoweverItIsSpelled(t *testing.T) {
	for _, c := range readable {
		if got, err := field(c.label, c.query, c.data, c.name); got != c.want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", c.data, got, err, c.want)
		}
	}
}

func TestDoubtfulFieldIsAnErrorThatNamesTheCause(t *testing.T) {
	for _, c := range unreadable {
		if got, err := field(c.label, c.query, c.data, c.name); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80q: got %.80q, %v; want an error with %q", c.data, got, err, c.want)
		}
	}
}

// Whatever is accepted, a Go server reads as the same account, or as none.
func FuzzRequest(f *testing.F) {
	labels := []string{jsonType, formType, partsType}
	for _, c := range slices.Concat(readable, unreadable) {
		if i := slices.Index(labels, c.label); i >= 0 && len(c.query+c.data) < 1000 {
			f.Add(uint8(i), c.query, c.data)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, query, data string) {
		label := labels[int(kind)%len(labels)]
		got, err := field(label, query, data, "account")
		if err != nil {
			return
		}
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(data))
		r.URL.RawQuery = query
		r.Header.Set("Content-Type", label)
		var login struct{ Account string }
		_ = json.NewDecoder(strings.NewReader(data)).Decode(&login)
		for _, theirs := range []string{login.Account, r.FormValue("account")} {
			if theirs != "" && strings.TrimSpace(theirs) != strings.TrimSpace(got) {
				t.Fatalf("the key is %q, but the server reads %q", got, theirs)
			}
		}
	})
}

// total reads usage.total from data, fed size bytes at a time.
func total(t *testing.T, label, coding string, data []byte, size int) string {
	t.Helper()
	r, err := NewResponse(http.Header{"Content-Type": {label}, "Content-Encoding": {coding}}, []string{"usage.total"})
	if err != nil {
		t.Fatal(err)
	}
	for piece := range slices.Chunk(data, size) {
		r.Feed(piece)
	}
	return r.Close()["usage.total"]
}

var responses = []struct{ label, data, want string }{
	{jsonType, `{"text":"\\\",\"usage\":{\"total\":1}","usage":{"a":[{}],"total":42},"x":{"usage":{"total":2}}}`, "42"},
	{jsonType, bom + `{"us\u0061ge": {"total": "42"}, "Usage": {"total": 1}}`, "42"},
	{jsonType, `[{"usage":{"total":1}},{"usage":{"total":42.0}},[{"usage":{"total":2}}]]`, "42"},
	{jsonType, `{"usage":{"total":12`, ""},
	{"application/x-ndjson", "{\"usage\":{\"total\":1}}\n{\"usage\":{\"total\":42}}\r\n{\"usage\":null}\n", "42"},
	{"text/html", `<p>{"usage":{"total":1}}`, ""},
	{eventsType, "data: {\"usage\":{\"total\":1}}\n\ndata:{\"usage\":{\"total\":42}}\n\ndata: {\"usage\":{\"total\":null}}\n\ndata: [DONE]\n\n", "42"},
	{eventsType, "data: {\"open\n\ndata: text\r\revent: end\r\ndata: {\"usage\":\r\n: ping\r\ndata: {\"total\":42}}\r\n\r\n", "42"},
	{eventsType, bom + "data: {\"usage\":{\"total\":42}}\n\n: data: {\"usage\":{\"total\":1}}\n\nid: {\"usage\":{\"total\":2}}\n\n", "42"},
}

func TestLastValueIsFoundInPiecesOfAnySize(t *testing.T) {
	for _, c := range responses {
		var gzipped, deflated bytes.Buffer
		for _, w := range []io.WriteCloser{gzip.NewWriter(&gzipped), zlib.NewWriter(&deflated)} {
			_, _ = io.WriteString(w, c.data)
			_ = w.Close()
		}
		for coding, data := range map[string][]byte{"": []byte(c.data), "GZIP": gzipped.Bytes(), "deflate": deflated.Bytes()} {
			for _, size := range []int{1, 2, 7, 1000} {
				if got := total(t, c.label, coding, data, size); got != c.want {
					t.Errorf("%q, encoded %q, by %d: got %q, want %q", c.data, coding, size, got, c.want)
				}
			}
		}
	}
}

func TestDamagedCompressionGivesNoValue(t *testing.T) {
	if got := total(t, jsonType, "gzip", []byte(responses[0].data), 5); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestHugeResponseIsReadInBoundedMemory(t *testing.T) {
	text, deep := strings.Repeat("x", 4<<20), strings.Repeat("[", 1<<20)+strings.Repeat("]", 1<<20)
	data := []byte(`data: {"` + text + `":"` + text + `","usage":{"x":` + deep + `,"total":42}}` + "\n\n")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := total(t, eventsType, "", data, 32<<10)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; got != "42" || used > 512<<10 {
		t.Errorf("got %q with %d bytes allocated", got, used)
	}
}

// The size of the pieces never matters, and a value that encoding/json finds is found.
func FuzzResponse(f *testing.F) {
	for _, c := range responses {
		f.Add([]byte(c.data), uint8(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var got string
		for _, label := range []string{eventsType, jsonType} {
			got = total(t, label, "", data, len(data)+1)
			if pieced := total(t, label, "", data, int(size)+1); pieced != got {
				t.Fatalf("%q in pieces, %q whole", pieced, got)
			}
		}
		var document, usage map[string]json.RawMessage
		if json.Unmarshal(data, &document) != nil || json.Unmarshal(document["usage"], &usage) != nil || document["usage.total"] != nil {
			return
		}
		if want, ok := valueText(usage["total"]); ok && got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
