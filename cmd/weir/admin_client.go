package main

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir/internal/server/admin"
	"github.com/weir/weir/internal/tlsfile"
)

// adminClient is the flags that say where the admin API is, and the calls to it.
type adminClient struct {
	Admin      string `group:"Server" default:"127.0.0.1:9090" help:"The address or URL of any server's admin listener."`
	AdminToken token  `group:"Server" aliases:"token" placeholder:"TOKEN" help:"Its token."`
	AdminCA    string `group:"Server" name:"admin-ca" placeholder:"FILE" help:"The authorities that sign its certificate, if not the system's."`
}

// base returns the listener's URL. It takes the addresses that weir serve does, such as :9090.
func (f *adminClient) base() (*url.URL, error) {
	text := strings.TrimSpace(f.Admin)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
	if !isHTTP || u.Host == "" || address(u.Host) == off || u.User != nil {
		return nil, errors.New("--admin (WEIR_ADMIN) must be an address such as 127.0.0.1:9090, " +
			"or an http:// or https:// URL with no password")
	}
	if addr, _ := netip.ParseAddr(u.Hostname()); u.Hostname() == "" || addr.IsUnspecified() {
		u.Host = "localhost:" + u.Port()
	}
	return u, nil
}

// ask posts body to a path, or gets the path if body is nil.
func (f *adminClient) ask(path string, body *admin.Request) (answer admin.Answer, err error) {
	base, err := f.base()
	if err != nil {
		return answer, err
	}
	method, payload := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		payload, _ = json.Marshal(body, jsontext.AllowInvalidUTF8(true)) // it is all strings
	}
	request, err := http.NewRequest(method, base.JoinPath(path).String(), bytes.NewReader(payload))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if f.AdminToken != "" {
		request.Header.Set("Authorization", "Bearer "+string(f.AdminToken))
	}
	config := &tls.Config{}
	if f.AdminCA != "" {
		config.RootCAs, err = tlsfile.ReadAuthorities(f.AdminCA)
		if err != nil {
			return answer, fmt.Errorf("--admin-ca: %w", err)
		}
	}
	client := http.Client{ // no proxy or redirect gets the token and the keys
		Transport: &http.Transport{TLSClientConfig: config}, Timeout: 30 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, fmt.Errorf("no answer from the admin listener; is weir serve running, and is --admin right? %w", err)
	}
	defer response.Body.Close()
	return answer, readAnswer(response, &answer)
}

func readAnswer(response *http.Response, a *admin.Answer) error {
	var problem struct {
		Detail string `json:"detail"`
	}
	switch response.StatusCode {
	case http.StatusOK:
		err := json.UnmarshalRead(response.Body, a)
		if err == nil && (a.Usage != nil || a.Reset != nil || a.Overrides != nil || a.Removed != nil || a.Blocks != nil) {
			return nil
		}
	case http.StatusUnauthorized:
		return errors.New("the admin token is missing or wrong; set WEIR_ADMIN_TOKEN (--admin-token)")
	default:
		_ = json.UnmarshalRead(response.Body, &problem) // on failure it has no detail
	}
	if problem.Detail == "" {
		problem.Detail = "the answer (" + response.Status + ") is not the admin API's; is --admin right?"
	}
	return errors.New(printable(problem.Detail))
}
