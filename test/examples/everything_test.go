package examples

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/weir/weir/internal/testing/redistest"
)

// An issuer is an identity provider's signing key.
type issuer struct{ key *ecdsa.PrivateKey }

func newIssuer(t *testing.T) issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return issuer{key}
}

// publish serves the key as a JWKS, and returns its URL.
func (i issuer) publish(t *testing.T) string {
	point, err := i.key.PublicKey.Bytes()
	check(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": "1", "x": %q, "y": %q}]}`,
			encode(point[1:33]), encode(point[33:]))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (i issuer) token(t *testing.T, user, plan string) string {
	token := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
		"iss": "https://id.example.com", "aud": "api", "sub": user, "plan": plan, "exp": time.Now().Add(time.Hour).Unix(),
	})
	token.Header["kid"] = "1"
	signed, err := token.SignedString(i.key)
	check(t, err)
	return signed
}

// writeCountries makes a database that puts 192.0.2.0/24 in AQ and 198.51.100.0/24 in GB.
func writeCountries(t *testing.T, path string) {
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "GeoLite2-Country", IncludeReservedNetworks: true})
	check(t, err)
	for cidr, country := range map[string]mmdbtype.String{"192.0.2.0/24": "AQ", "198.51.100.0/24": "GB"} {
		_, network, err := net.ParseCIDR(cidr)
		check(t, err)
		check(t, tree.Insert(network, mmdbtype.Map{"country": mmdbtype.Map{"iso_code": country}}))
	}
	file, err := os.Create(path)
	check(t, err)
	defer file.Close()
	_, err = tree.WriteTo(file)
	check(t, err)
}

// everything is the example of that name, with local stand-ins for all that it names.
type everything struct {
	gateway
	issuer issuer
	signIn *service
}

func serveEverything(t *testing.T, s store, edits ...string) everything {
	e := everything{issuer: newIssuer(t), signIn: startService(t)}
	policy := copyExample(t, "everything", append(edits,
		"https://id.example.com/keys", e.issuer.publish(t), "http://127.0.0.1:3001", e.signIn.url)...)
	writeCountries(t, filepath.Join(filepath.Dir(policy), "GeoLite2-Country.mmdb"))
	e.gateway = serve(t, policy, s)
	return e
}

// The cases have every rule. These are the ones that rest on a real token, database, stream, wait or upstream.
func TestRulesThroughTheProxy(t *testing.T) {
	onBothStores(t, func(t *testing.T, s store) {
		e := serveEverything(t, s)
		for name, test := range map[string]func(*testing.T){
			"not-served": e.notServed, "api": e.api, "login": e.login, "llm": e.llm, "reports": e.reports,
			"smooth": e.smooth, "heavy": e.heavy,
		} {
			t.Run(name, test)
		}
	})
}

func (e everything) notServed(t *testing.T) {
	e.get("/").from("192.0.2.7").want(t, 403)
	e.get("/").from("198.51.100.7").want(t, 200)
}

func (e everything) api(t *testing.T) {
	search := e.post("/api/search", "{}").from(newAddress())
	search.want(t, 200).wantQuota(t, "api", 60)
	search.wantRefusedBy(t, "api")
	search.key("invented").wantRefusedBy(t, "api")
	search.with("Plan", "enterprise").wantRefusedBy(t, "api")
	search.bearer(newIssuer(t).token(t, "forger", "enterprise")).wantRefusedBy(t, "api")

	read := e.get("/api/items").from(search.header.Get("X-Forwarded-For"))
	read.wantTimes(t, 10, 200)
	read.wantRefusedBy(t, "api")

	search = search.from(newAddress())
	search.key("demo-hobby").wantTimes(t, 2, 200).wantQuota(t, "api", 1000)
	search.key("demo-hobby").bearer(e.issuer.token(t, "ada", "pro")).want(t, 200).wantQuota(t, "api", 5000)
	search.bearer(e.issuer.token(t, "bob", "unlisted")).want(t, 200).wantQuota(t, "api", 60)
	search.key("demo-bank").wantTimes(t, 21, 200).wantHidden(t, `"api"`)
}

func (e everything) login(t *testing.T) {
	ip := newAddress()
	guess := e.wrongPassword("ada").from(ip)
	guess.answered(200).want(t, 200).wantHidden(t, "login")
	e.awaitUsed(t, "login", map[string]string{"body.account": "ada", "ip": ip}, 0)
	guess.wantTimes(t, 3, 401)
	guess.answered(200).want(t, 429).wantRetryAbout(t, 15*time.Minute)
	e.signIn.wantHits(t, 4)
}

func (e everything) llm(t *testing.T) {
	chat := func(model string) request {
		return e.post("/v1/"+model+"/chat", "{}").key("demo-startup").from(newAddress())
	}
	caller := map[string]string{"user": "startup", "path": "/v1/large/chat"}
	chat("large").using(0).want(t, 200)
	e.awaitUsed(t, "llm", caller, 0)
	chat("large").using(400_000).with("Accept", "text/event-stream").want(t, 200)
	eventually(func() bool { return e.used(t, "llm", caller) > 2000 })
	chat("LARGE").wantRefusedBy(t, "llm").wantRetryAbout(t, 61*time.Second)
	chat("small").want(t, 200)
}

func (e everything) reports(t *testing.T) {
	report := e.get("/reports").key("demo-startup").from(newAddress())
	report.hold(t)
	finish := report.hold(t)
	report.wantRefusedBy(t, "reports")
	report.key("demo-hobby").want(t, 200)
	finish()
	report.awaitAdmitted(t)
}

func (e everything) smooth(t *testing.T) {
	start := time.Now()
	got := e.get("/import").from(newAddress()).atOnce(t, 50)
	took := time.Since(start)
	// Ten pass at once, twenty more fit into 2 s, and so does what refills while they arrive.
	if got[200] < 30 || got[429] == 0 || got[200]+got[429] != 50 || took < time.Duration(got[200]-10)*100*time.Millisecond {
		t.Errorf("50 at once got %v in %v; want about 30 admitted, at 10 a second after the first 10", got, took)
	}
}

func (e everything) heavy(t *testing.T) {
	r := e.get("/health").bearer(e.issuer.token(t, "heavy-user", "pro")).from(newAddress()).with("Weir-Degraded", "forged")
	start := time.Now()
	for served := 0; ; served++ {
		mark := r.want(t, 200).header.Get("Mock-Degraded")
		if mark == "heavy" && served >= 100 {
			return
		}
		if mark != "" || float64(served) > 100+100*time.Since(start).Minutes() {
			t.Fatalf("after %d, the upstream saw Weir-Degraded: %q; want it from the 101st on", served, mark)
		}
	}
}

func TestCeilingKeepsItsReserve(t *testing.T) {
	onBothStores(t, func(t *testing.T, s store) {
		e := serveEverything(t, s, "5000/s", "50/100h") // one that a test can reach
		r := e.get("/health")
		r.key("demo-startup").wantTimes(t, 40, 200)
		r.key("demo-hobby").wantRefusedBy(t, "ceiling")
		r.key("demo-bank").wantTimes(t, 10, 200)
		r.key("demo-bank").wantRefusedBy(t, "ceiling")
	})
}

func TestOnlyTextsStopWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	e := serveEverything(t, func(*testing.T) string { return redis.URL() })
	text := e.post("/otp", `{"phone": "07400 123456"}`)
	text.want(t, 200)
	redis.Kill()
	text.want(t, 503)
	e.get("/api/items").want(t, 200)
}
