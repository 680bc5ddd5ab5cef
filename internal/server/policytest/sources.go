package policytest

import (
	"fmt"
	"strings"

	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/httpdoor/body"
	"github.com/weir/weir/internal/llmapi"
	"github.com/weir/weir/policy"
)

// A requestSource reads a request as the proxy does, but for the attributes that the case supplies.
type requestSource struct {
	*httpdoor.Source
	supplied map[string][]string
}

func (s requestSource) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	if values, ok := s.supplied[a.Name]; ok {
		return append(dst, values...), nil
	}
	return s.Source.AppendValues(dst, a)
}

var identityPrefixes = map[policy.Kind]string{policy.KindJWT: "jwt.", policy.KindClient: "client."}

// Intercept takes a token or a key for a good one if the case says what it stands for.
func (s requestSource) Intercept(
	kind policy.Kind, _ *policy.Resolver, resolve func() (policy.Source, error),
) (policy.Source, error) {
	found, err := resolve()
	if prefix := identityPrefixes[kind]; found == nil && prefix != "" {
		for name := range s.supplied {
			if strings.HasPrefix(name, prefix) {
				return policy.Map{}, nil
			}
		}
	}
	return found, err
}

// A responseSource is the same for a response.
type responseSource struct {
	*httpdoor.Response
	supplied map[string][]string
}

func (s responseSource) AppendValues(dst []string, a *policy.Attribute) ([]string, error) {
	if values, ok := s.supplied[a.Name]; ok {
		return append(dst, values...), nil
	}
	return s.Response.AppendValues(dst, a)
}

// notForwarded is the response to an admitted request that Weir answers itself.
func notForwarded(status int) policy.Source {
	return &httpdoor.Response{Status: status, Report: &llmapi.Report{Free: true}}
}

// source reads what is needed of the response to the n-th repeat. It returns a source even with an error.
func (r *response) source(n int, needed []*policy.Attribute, sent *httpdoor.BufferedBody) (policy.Source, error) {
	m := r.numbered(n)
	read := responseSource{&httpdoor.Response{Status: r.status, SentHeader: m.headers}, m.attributes}
	var bodyFields []string
	for _, a := range needed {
		if a.Part == "body" {
			bodyFields = append(bodyFields, a.Field)
		}
	}
	if len(bodyFields) > 0 && m.body != "" {
		reader, err := body.NewResponse(m.headers, bodyFields)
		if err != nil {
			return read, fmt.Errorf("the response cannot be read: %w", err)
		}
		if reader != nil {
			reader.Feed([]byte(m.body))
			read.Values = reader.Close()
		}
	}
	if sent != nil && sent.Call != nil {
		answer, err := sent.Call.NewAnswer(r.status, m.headers)
		if err != nil {
			return read, fmt.Errorf("the response cannot be read: %w", err)
		}
		if answer != nil {
			answer.Feed([]byte(m.body))
			answer.Rest()
			read.Report = new(answer.Close(true))
		}
	}
	return read, nil
}
