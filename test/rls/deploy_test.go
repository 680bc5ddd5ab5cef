package rls

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	upstreamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/weir/weir/internal/server/rls"
	"github.com/weir/weir/internal/testing/weirtest"
	"github.com/weir/weir/policy/policyfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A deployed is the parts of deploy/envoy/ratelimit.yaml.
type deployed struct {
	manager  hcmv3.HttpConnectionManager
	filter   filterv3.RateLimit
	perRoute filterv3.RateLimitPerRoute
	protocol upstreamv3.HttpProtocolOptions
}

// readValid holds every message in YAML text to Envoy's protos and their rules.
func readValid(t *testing.T, text []byte, into proto.Message) {
	var tree map[string]any
	must(t, yaml.Unmarshal(text, &tree))
	text, err := json.Marshal(tree)
	must(t, err)
	must(t, protojson.Unmarshal(text, into))
	must(t, protorange.Range(into.ProtoReflect(), func(path protopath.Values) error {
		if m, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if checked, ok := m.Interface().(interface{ ValidateAll() error }); ok {
				return checked.ValidateAll()
			}
		}
		return nil
	}))
}

func readDeployed(t *testing.T) *deployed {
	text, err := os.ReadFile("../../deploy/envoy/ratelimit.yaml")
	must(t, err)
	var bootstrap bootstrapv3.Bootstrap
	readValid(t, text, &bootstrap)
	d, resources := new(deployed), bootstrap.StaticResources
	must(t, resources.Listeners[0].FilterChains[0].Filters[0].GetTypedConfig().UnmarshalTo(&d.manager))
	filter := d.manager.HttpFilters[1]
	must(t, filter.GetTypedConfig().UnmarshalTo(&d.filter))
	must(t, d.manager.GetRouteConfig().VirtualHosts[0].TypedPerFilterConfig[filter.Name].UnmarshalTo(&d.perRoute))
	must(t, resources.Clusters[0].TypedExtensionProtocolOptions[string(d.protocol.ProtoReflect().Descriptor().FullName())].UnmarshalTo(&d.protocol))
	return d
}

// call is what Envoy's API reference says that it sends for a request from 192.0.2.1.
func (d *deployed) call(request string, more map[string]string) *rlsv3.RateLimitRequest {
	method, path, _ := strings.Cut(request, " ")
	headers := map[string]string{":method": method, ":path": path, ":authority": "shop.test:8000"}
	maps.Copy(headers, more)
	address := "192.0.2.1"
	if forwarded := headers["x-forwarded-for"]; forwarded != "" && (!d.manager.UseRemoteAddress.GetValue() || d.manager.XffNumTrustedHops > 0) {
		address = forwarded
	}
	call := &rlsv3.RateLimitRequest{Domain: d.filter.Domain}
	for _, limit := range d.perRoute.RateLimits {
		var pairs []string
		for _, action := range limit.Actions {
			if h := action.GetRequestHeaders(); action.GetRemoteAddress() != nil {
				pairs = append(pairs, "remote_address="+address)
			} else if value := headers[h.GetHeaderName()]; value != "" {
				pairs = append(pairs, h.DescriptorKey+"="+value)
			}
		}
		if len(pairs) == len(limit.Actions) {
			call.Descriptors = append(call.Descriptors, entries(pairs...))
		}
	}
	return call
}

func TestTheShippedFilterConfigEnforcesAPolicy(t *testing.T) {
	d := readDeployed(t)
	if !d.filter.FailureModeDeny || d.protocol.GetExplicitHttpConfig().GetHttp2ProtocolOptions() == nil {
		t.Error("a failed call must refuse the request, and gRPC needs HTTP/2")
	}
	r := newRig(t, `{name: shut, match: {method: POST, host: shop.test, path: /login}, limit: blocked},
		{name: address, match: {path: /ip}, key: ip, limit: 1/day}`)
	r.expect(d.call("POST /login?next=/", nil), over)
	r.expect(d.call("GET /login", nil), ok)
	r.expect(d.call("GET /ip", map[string]string{"x-forwarded-for": "198.51.100.1"}), ok)
	r.expect(d.call("GET /ip", map[string]string{"x-forwarded-for": "198.51.100.2"}), over)
	r.expectLogged(0, "no call over --grpc")

	for key, from := range map[string]func(caller string) *rlsv3.RateLimitRequest{
		"header.x-api-key": func(c string) *rlsv3.RateLimitRequest { return d.call("GET /", map[string]string{"x-api-key": c}) },
		"bearer": func(c string) *rlsv3.RateLimitRequest {
			return d.call("GET /", map[string]string{"authorization": "Bearer " + c})
		},
		"cookie.session": func(c string) *rlsv3.RateLimitRequest {
			return d.call("GET /", map[string]string{"cookie": "a=1; session=" + c})
		},
		"query.key": func(c string) *rlsv3.RateLimitRequest { return d.call("GET /?a=1&key="+c, nil) },
	} {
		t.Run(key, func(t *testing.T) {
			r := newRig(t, fmt.Sprintf(`{name: caller, key: %s, on_missing: reject, limit: 1/day}`, key))
			r.expect(from("ada"), ok)
			r.expect(from("bob"), ok)
			r.expect(from("ada"), over, 0)
			r.expect(d.call("OPTIONS /", map[string]string{"origin": "https://a.test", "access-control-request-method": "PUT"}), ok)
			r.expectRefusal(d.call("OPTIONS /", nil), "needs the attribute "+key)
		})
	}
}

func TestTheManualsDescriptorsAreValid(t *testing.T) {
	page, err := os.ReadFile("../../docs/gateways.md")
	must(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(- actions:.*?)```").FindAllSubmatch(page, -1)
	if len(blocks) == 0 {
		t.Fatal("the page shows no descriptors")
	}
	for _, block := range blocks {
		readValid(t, append([]byte("rate_limits:\n"), block[1]...), new(filterv3.RateLimitPerRoute))
	}
}

func TestAQueryThatServersReadDifferentlyIsRefused(t *testing.T) {
	newRig(t, `{name: caller, key: query.key, limit: 1/day}`).expectRefusal(callOf(entries("path=/?a=1;key=b")), "semicolon")
}

func TestAnAttributeThatNoCallHasIsLogged(t *testing.T) {
	clients := weirtest.File(t, "clients.yaml", "- {id: acme, key: k}\n")
	pol, err := policyfile.Parse("policy.yaml", []byte(`
clients: {by: header.x-api-key, file: `+clients+`}
attributes: {user: [header.x-user, client.id]}
rules:
  - {name: shut, match: {method: POST, path: /login}, limit: blocked}
  - {name: api, key: user, limit: 99/day, plans: {pro: 999/day}}
  - {name: item, match: {path: "/items/{id}"}, key: [path.id, header.x-tenant], limit: 9/day}
  - {name: neighbours, key: network, limit: 99/day}
  - {name: elsewhere, key: header.x-other, limit: 9/day, unless: {domain: present}}`))
	must(t, err)
	r := &rig{t: t, policy: pol}
	r.Service = rls.NewService(r, slog.New(slog.NewTextHandler(&r.log, nil)))
	anonymous := callOf(entries("remote_address=192.0.2.1"), entries("path=/"))
	r.expect(anonymous, ok)
	r.expectLogged(1, "no call over --grpc", "attribute=method rules=shut")
	r.expect(callOf(entries("remote_address=192.0.2.1"), entries("path=/"), entries("header.x-api-key=k")), ok)
	for range 50 {
		r.expect(anonymous, ok)
	}
	r.expectLogged(1, "attribute=header.x-tenant rules=item")
	r.expectLogged(2, "no call over --grpc")
}
