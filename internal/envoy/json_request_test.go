package envoy

import (
	"fmt"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const usualRequest = `{"domain":"d", "hits_addend":3, "descriptors":[{"entries":[{"key":"a","value":"é\n\ud83d\ude00"},{"key":"b"}]},{}]}`

func FuzzJSONRequestIsReadAsProtojsonReadsIt(f *testing.F) {
	for _, text := range []string{
		usualRequest, usualRequest + "\r\n", usualRequest + "{}", usualRequest + ",", "\ufeff" + usualRequest, "", "null", "[]",
		`{"domain":"a","domain":"b"}`, `{"domain":"","domain":"b"}`, `{"domain":null}`, `{"domain":5}`, `{"d\u006fmain":"a"}`, `{"Domain":"a"}`,
		`{"domain":"\ud800"}`, `{"domain":"\udc00\ud800"}`, "{\"domain\":\"\xff\"}", "{\"domain\":\"\t\"}", `{"domain":"a",}`,
		`{"hitsAddend":1,"hits_addend":2}`, `{"hitsAddend":0,"hits_addend":2}`, `{"hitsAddend":"2"}`, `{"hitsAddend":2e1}`,
		`{"hitsAddend":-1}`, `{"hitsAddend":01}`, `{"hitsAddend":4294967296}`,
		`{"descriptors":[],"descriptors":[{}]}`, `{"descriptors":[{}],"descriptors":[{}]}`, `{"descriptors":[null]}`, `{"descriptors":[{},]}`,
		`{"descriptors":[{"entries":[{"key":"a","key":"b"}]}]}`, `{"descriptors":[{"entries":[{"key":"a"}],"hitsAddend":"5","limit":{"unit":"DAY"}}]}`,
	} {
		f.Add([]byte(text))
	}
	var reader requestReader
	f.Fuzz(func(t *testing.T, text []byte) {
		var got, want rlsv3.RateLimitRequest
		reader.buffer.Reset()
		reader.buffer.Write(text)
		err, wantErr := reader.unmarshal(&got), protojson.Unmarshal(text, &want)
		if fmt.Sprint(err) != fmt.Sprint(wantErr) || !proto.Equal(&got, &want) {
			t.Errorf("%q: got %v, %v; want %v, %v", text, &got, err, &want, wantErr)
		}
	})
}

func TestTheUsualJSONRequestNeedsNoReflection(t *testing.T) {
	var reader requestReader
	reader.buffer.WriteString(usualRequest)
	if reader.decoder.Reset(&reader.buffer, decoderOptions...); !reader.request(new(rlsv3.RateLimitRequest)) {
		t.Error("it was left to protojson")
	}
}
