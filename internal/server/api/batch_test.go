package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func batchOf(checks ...string) string { return `{"checks":[` + strings.Join(checks, ",") + `]}` }

func askBatch(t testing.TB, h http.Handler, checks ...string) []answer {
	t.Helper()
	answers := ask[struct{ Answers []answer }](t, h, newPost("/v1/batch", batchOf(checks...)), 200).Answers
	if len(answers) != len(checks) {
		t.Fatalf("%d checks got %d answers", len(checks), len(answers))
	}
	return answers
}

func TestABatchIsAnsweredInOrder(t *testing.T) {
	const limit = maxBatchChecks / 2
	checks := make([]string, maxBatchChecks)
	for i := range checks {
		checks[i] = fmt.Sprintf(`{"attributes":{"key":%d,"cost":%d}}`, i, i+1)
	}
	h := newAPI(t, "", limitedTo(fmt.Sprint(limit, "/month")))
	for i, a := range askBatch(t, h, checks...) {
		if a.Allowed != (i < limit) || a.Allowed && a.Limits[0].Used != i+1 {
			t.Fatalf("answer %d is %+v", i, a)
		}
	}
	askBatch(t, h)
}

func TestABatchAdmitsExactlyWhatFits(t *testing.T) {
	answers := askBatch(t, newAPI(t, "", limitedTo("7/month")), slices.Repeat([]string{open + `}}`}, 50)...)
	if admitted := slices.DeleteFunc(answers, func(a answer) bool { return !a.Allowed }); len(admitted) != 7 {
		t.Errorf("%d were admitted, want 7", len(admitted))
	}
}

func TestABadBatchChargesNothing(t *testing.T) {
	h, good := newAPI(t, "", limitedTo("20/month")), open+`}}`
	largest := batchOf(good) + strings.Repeat(" ", maxBatchBytes+maxCallBytes-len(batchOf(good)))
	for _, bad := range []struct {
		body   string
		status int
		cause  string
	}{
		{``, 400, "empty"},
		{`{}`, 400, "array of checks"},
		{`{"checks":` + good + `}`, 400, "array of checks"},
		{`{"checks":[` + good + `],"peek":true}`, 400, `unknown field "peek"`},
		{batchOf(good, open), 400, "malformed JSON"},
		{batchOf(slices.Repeat([]string{good}, maxBatchChecks+1)...), 400, "the most is 1000"},
		{largest + " ", 413, "1114112 bytes"},
	} {
		if a := ask[answer](t, h, newPost("/v1/batch", bad.body), bad.status); !strings.Contains(a.Detail, bad.cause) {
			t.Errorf("%.100s: the detail is %q", bad.body, a.Detail)
		}
	}
	ask[any](t, h, newPost("/v1/batch", largest), 200)
	expect(t, h, good, 200, `"used":2,`)
}

func TestABadCheckFailsAlone(t *testing.T) {
	h, good := newAPI(t, "", limitedTo("1000/month")), open+`}}`
	used := 0
	failsAlone := func(bad string, status int, cause string) {
		t.Helper()
		a := askBatch(t, h, good, bad, good)
		if !a[0].Allowed || !a[2].Allowed || a[1].Status != status || !strings.Contains(strconv.Quote(a[1].Detail), cause) {
			t.Errorf("%.100s: got %+v", bad, a)
		}
		used += 2
	}
	for _, bad := range badRequests {
		if json.Valid([]byte(bad.body)) { // which lets repeated names and invalid UTF-8 pass
			failsAlone(bad.body, 400, bad.cause)
		}
	}
	failsAlone(open+`,"a":"\ud800"}}`, 400, "surrogate")
	largest := open + strings.Repeat(" ", maxCallBytes-len(good))
	failsAlone(largest+` }}`, 413, "over 65536 bytes")
	if a := askBatch(t, h, largest+`}}`)[0]; !a.Allowed || a.Limits[0].Used != used+1 {
		t.Errorf("got %+v, want %d used", a, used+1)
	}
}

// FuzzBatch wants a check to get the same answer in a batch as alone, and to leave its neighbours be.
func FuzzBatch(f *testing.F) {
	f.Add(login(`,"body":"{\"account\":\"é\"}"`))
	f.Add(login(`,"body_size":-1`))
	f.Add(get + `,"peer":"[::1]:80","headers":{"x-forwarded-for":["a","\u00c3\u00a9"]}},"needs":"none"}`)
	for _, bad := range badRequests {
		f.Add(bad.body[:min(len(bad.body), 200)])
	}
	f.Fuzz(func(t *testing.T, check string) {
		const rules = `rules:
  - {name: login, match: {path: /login}, key: body.account, limit: 1/hour}
  - {name: all, key: key, limit: 9/hour, cost: cost}
  - {name: neighbour, match: {neighbour: "true"}, limit: blocked}`
		const neighbour = `{"rules":["neighbour"],"attributes":{"neighbour":true}}`
		check = strings.Trim(check, " \t\r\n") // an error's offset counts from the check's start
		w := serve(apiOf(parsed(t, rules)), newPost("/v1/batch", batchOf(neighbour, check, neighbour)))
		if !jsontext.Value(w.Body.Bytes()).IsValid() || w.Code >= 500 {
			t.Fatalf("got %d %s", w.Code, w.Body)
		}
		if !json.Valid([]byte(check)) || len(check) > 9000 { // it may be nested too deep for a batch
			return
		}
		var batch struct{ Answers []any }
		var alone any
		err := errors.Join(
			json.Unmarshal(w.Body.Bytes(), &batch),
			json.Unmarshal(serve(apiOf(parsed(t, rules)), newCheck(check)).Body.Bytes(), &alone))
		blocked := ask[any](t, apiOf(parsed(t, rules)), newCheck(neighbour), 429)
		if want := []any{blocked, alone, blocked}; err != nil || !reflect.DeepEqual(batch.Answers, want) {
			t.Fatalf("got %s, want %v: %v", w.Body, want, err)
		}
	})
}
