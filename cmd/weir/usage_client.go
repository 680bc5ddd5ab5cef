package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/internal/server"
	"github.com/weir/weir/internal/server/admin"
)

// operatorFlags name a caller, and the server through which to act on them. Only the server has
// variables, since one that named a caller could change whom a command is about unseen.
type operatorFlags struct {
	Attributes []string `arg:"" optional:"" name:"name=value" sep:"none" help:"The caller's attributes, such as user=42 plan=pro or ip=203.0.113.9."`
	Rule       string   `env:"-" placeholder:"NAME" help:"Only this rule. By default, all for which the attributes make a key."`
	Key        []string `env:"-" placeholder:"VALUE" sep:"none" help:"With --rule, its key in place of attributes; once for each part."`
	ID         string   `env:"-" name:"id" placeholder:"ID" help:"A caller's id from a listing, in place of attributes."`
	JSON       bool     `env:"-" name:"json" help:"Print the server's answer as JSON."`

	Admin      string `group:"Server" default:"127.0.0.1:9090" help:"The address or URL of any server's admin listener."`
	AdminToken string `group:"Server" aliases:"token" placeholder:"TOKEN" help:"Its token."`
	AdminCA    string `group:"Server" name:"admin-ca" placeholder:"FILE" help:"The authorities that sign its certificate, if not the system's."`
}

func (f *operatorFlags) namesCaller() bool { return len(f.Attributes)+len(f.Key) > 0 || f.ID != "" }

// request returns the body that names the caller.
func (f *operatorFlags) request() (*admin.Request, error) {
	r := &admin.Request{Rule: f.Rule, Key: f.Key, ID: f.ID, Attributes: map[string]string{}}
	if !utf8.ValidString(strings.Join(f.Attributes, " ") + " " + strings.Join(f.Key, " ")) {
		return nil, errors.New("the caller is not named in UTF-8")
	}
	for i, text := range f.Attributes {
		name, value, ok := strings.Cut(text, "=")
		if !ok { // the text may be a secret, so it is not repeated
			return nil, fmt.Errorf("argument %d is not name=value; write user=42 or ip=203.0.113.9, or --rule NAME --key VALUE", i+1)
		}
		if _, twice := r.Attributes[name]; twice {
			return nil, fmt.Errorf("the attribute %q is given twice", name)
		}
		r.Attributes[name] = value
	}
	return r, nil
}

// base returns the listener's URL. It takes the addresses that weir serve does, such as :9090.
func (f *operatorFlags) base() (*url.URL, error) {
	text := strings.TrimSpace(f.Admin)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || address(u.Host) == off || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("--admin (WEIR_ADMIN) must be an address such as 127.0.0.1:9090, or an http:// or https:// URL with no password")
	}
	if addr, _ := netip.ParseAddr(u.Hostname()); u.Hostname() == "" || addr.IsUnspecified() {
		u.Host = "localhost:" + u.Port()
	}
	return u, nil
}

// ask posts body to a path, or gets the path if body is nil.
func (f *operatorFlags) ask(path string, body *admin.Request) (answer admin.Answer, err error) {
	base, err := f.base()
	if err != nil {
		return answer, err
	}
	method, payload := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		payload, _ = json.Marshal(body) // it is all strings
	}
	request, err := http.NewRequestWithContext(context.Background(), method, base.JoinPath(path).String(), bytes.NewReader(payload))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if token := strings.TrimSpace(f.AdminToken); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	config := &tls.Config{}
	if f.AdminCA != "" {
		if config.RootCAs, err = server.LoadAuthorities(f.AdminCA); err != nil {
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

func readAnswer(response *http.Response, answer *admin.Answer) error {
	var problem struct{ Detail string }
	switch body := json.NewDecoder(response.Body); response.StatusCode {
	case http.StatusOK:
		if body.Decode(answer) == nil && (answer.Usage != nil || answer.Reset != nil || answer.Overrides != nil || answer.Removed != nil) {
			return nil
		}
	case http.StatusUnauthorized:
		return errors.New("the admin token is missing or wrong; set WEIR_ADMIN_TOKEN (--admin-token)")
	default:
		_ = body.Decode(&problem) // then it has no detail
	}
	return errors.New(plain(cmp.Or(problem.Detail, "the answer ("+response.Status+") is not the admin API's; is --admin right?")))
}

// act sends the caller to a path, after change has added to the body, and prints the answer.
func (f *operatorFlags) act(path string, change func(*admin.Request), rows func(admin.Answer) [][]string) error {
	request, err := f.request()
	if err != nil {
		return err
	}
	if change != nil {
		change(request)
	}
	answer, err := f.ask(path, request)
	if err != nil {
		return err
	}
	return f.print(answer, rows)
}

func (f *operatorFlags) print(answer admin.Answer, rows func(admin.Answer) [][]string) error {
	if answer.Warning != "" {
		fmt.Fprintln(os.Stderr, "weir: warning:", plain(answer.Warning))
	}
	if f.JSON {
		return json.NewEncoder(os.Stdout).Encode(answer)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows(answer) {
		for i := range row {
			row[i] = plain(row[i])
		}
		_, _ = io.WriteString(table, strings.Join(row, "\t")+"\n") // Flush reports it
	}
	return table.Flush()
}

// plain replaces what a terminal could act on.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return utf8.RuneError
		}
		return r
	}, text)
}
