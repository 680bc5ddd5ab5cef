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

var errNotAdmin = errors.New("the answer is cut short, or is not the admin API's; is --admin right?")

// ask calls a route that gives an [admin.Answer].
func (f *adminClient) ask(path string, body *admin.Request) (a admin.Answer, err error) {
	err = call(f, path, body, &a, 30*time.Second)
	if err == nil && a.Usage == nil && a.Reset == nil && a.Overrides == nil && a.Removed == nil && a.Blocks == nil {
		err = errNotAdmin
	}
	return a, err
}

// call posts body to a path, or gets the path if body is nil.
func call[Request, Answer any](f *adminClient, path string, body *Request, answer *Answer, timeout time.Duration) error {
	base, err := f.base()
	if err != nil {
		return err
	}
	method, payload := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		payload, _ = json.Marshal(body, jsontext.AllowInvalidUTF8(true)) // it is all strings and numbers
	}
	request, err := http.NewRequest(method, base.JoinPath(path).String(), bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if f.AdminToken != "" {
		request.Header.Set("Authorization", "Bearer "+string(f.AdminToken))
	}
	config := &tls.Config{}
	if f.AdminCA != "" {
		config.RootCAs, err = tlsfile.ReadAuthorities(f.AdminCA)
		if err != nil {
			return fmt.Errorf("--admin-ca: %w", err)
		}
	}
	client := http.Client{ // no proxy or redirect gets the token and the keys
		Transport: &http.Transport{TLSClientConfig: config}, Timeout: timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("no answer from the admin listener; is weir serve running, and is --admin right? %w", err)
	}
	defer response.Body.Close()
	return readAnswer(response, answer)
}

func readAnswer[Answer any](response *http.Response, answer *Answer) error {
	switch response.StatusCode {
	case http.StatusOK:
		if json.UnmarshalRead(response.Body, answer) != nil {
			return errNotAdmin
		}
		return nil
	case http.StatusUnauthorized:
		return errors.New("the admin token is missing or wrong; set WEIR_ADMIN_TOKEN (--admin-token)")
	}
	var problem struct {
		Detail string `json:"detail"`
	}
	if json.UnmarshalRead(response.Body, &problem) != nil || problem.Detail == "" {
		return errors.New("the answer (" + response.Status + ") is not the admin API's; is --admin right?")
	}
	return errors.New(printable(problem.Detail))
}
