package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/exchange"
	"github.com/weir/weir/internal/httpdoor"
	"github.com/weir/weir/internal/scalar"
	"github.com/weir/weir/policy"
)

const (
	maxCallBytes     = 64 << 10 // not counting the body of a request or a response
	maxResponseBytes = 4 << 20
	maxAttributes    = 128
	maxRules         = 128
	maxNameBytes     = 256
	maxValueBytes    = 8 << 10
	maxWaitMillis    = 24 * 60 * 60 * 1000
)

// A payload is the JSON of one kind of call.
type payload interface {
	// help returns the names of the fields, and an example.
	help() (fields, example string)
	// validate checks the fields once they are read.
	validate() error
}

type checkBody struct {
	Attributes attributes `json:"attributes"`
	Rules      []string   `json:"rules"`
	Peek       bool       `json:"peek"`
	Force      bool       `json:"force"`
	MaxWait    *float64   `json:"max_wait_ms"`

	Request *describedRequest `json:"request"`
	Needs   string            `json:"needs"` // the version that Request follows
}

func (*checkBody) help() (fields, example string) {
	return "attributes, rules, peek, force, max_wait_ms, request, needs", `{"attributes": {"key": "42"}}`
}

func (b *checkBody) validate() error {
	if len(b.Rules) > maxRules {
		return fmt.Errorf("there are more than %d rules", maxRules)
	}
	if ms := b.MaxWait; ms != nil && (*ms < 0 || *ms > maxWaitMillis || *ms != float64(int64(*ms))) {
		return errors.New(expectations["max_wait_ms"])
	}
	if b.Request != nil {
		return b.Request.validate()
	}
	return nil
}

func (b *checkBody) request() policy.Request {
	request := policy.Request{Rules: b.Rules, Peek: b.Peek, Force: b.Force}
	if b.MaxWait != nil {
		request.MaxWait = cmp.Or(time.Duration(*b.MaxWait)*time.Millisecond, weir.NoWait)
	}
	return request
}

type renewBody struct {
	Ticket string `json:"ticket"`
}

func (*renewBody) help() (fields, example string) { return "ticket", `{"ticket": "..."}` }

func (b *renewBody) validate() error {
	if b.Ticket == "" {
		return errors.New("ticket is missing; send the one that /v1/check returned")
	}
	return nil
}

type settleBody struct {
	renewBody
	Attributes attributes         `json:"attributes"`
	Response   *describedResponse `json:"response"`
}

func (*settleBody) help() (fields, example string) {
	return "ticket, attributes, response", `{"ticket": "...", "attributes": {"response.status": 200}}`
}

func (b *settleBody) validate() error {
	if err := b.renewBody.validate(); err != nil || b.Response == nil {
		return err
	}
	return b.Response.validate()
}

// expectations has, by field, the error for a value of the wrong type.
var expectations = map[string]string{
	"":            "the body must be a JSON object",
	"rules":       "rules must be an array of rule names",
	"peek":        "peek must be true or false",
	"force":       "force must be true or false",
	"max_wait_ms": fmt.Sprintf("max_wait_ms must be a whole number from 0 to %d", maxWaitMillis),
	"ticket":      "ticket must be a string",
	"needs":       "needs must be the version from /v1/needs",
	"checks":      "checks must be an array of checks",
	"request":     "request takes the strings method, url, peer, body and body_base64, the number body_size, and headers, an object of strings or arrays of them",
	"response":    "response takes the number status, the strings body and body_base64, and headers, an object of strings or arrays of them",
}

// read fills b from r's body, which may have up to limit bytes.
func read(r *http.Request, b payload, limit int64, opts ...json.Options) error {
	data, _, err := httpdoor.ReadBody(r.Body, r.ContentLength, limit)
	if err != nil {
		return err
	}
	if err := decode(data, b, opts...); err != nil {
		return exchange.BadRequest(http.StatusBadRequest, "%v", err)
	}
	return nil
}

// decode fills b from data. Its errors name fields and attributes, never their values.
func decode(data []byte, b payload, opts ...json.Options) error {
	fields, example := b.help()
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("the body is empty; send JSON such as " + example)
	}
	err := json.Unmarshal(data, b, append(opts, json.RejectUnknownMembers(true))...)
	if err == nil {
		return b.validate()
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			kind := "field"
			if syntax.JSONPointer.Parent() == "/attributes" {
				kind = "attribute"
			}
			return fmt.Errorf("%s %.64q is given twice", kind, syntax.JSONPointer.LastToken())
		}
		return fmt.Errorf("malformed JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	field, _, _ := strings.Cut(strings.TrimPrefix(string(semantic.JSONPointer), "/"), "/")
	switch {
	case errors.Is(err, json.ErrUnknownName) && semantic.JSONPointer.Parent() == "":
		return fmt.Errorf("unknown field %.64q; this call takes %s", semantic.JSONPointer.LastToken(), fields)
	case field == "attributes":
		return semantic.Err
	}
	return errors.New(expectations[field])
}

// attributes are those that a caller supplies, by canonical name. A number or boolean becomes its text, and null "".
type attributes map[string]string

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (as *attributes) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	token, err := decoder.ReadToken()
	if err != nil || token.Kind() == 'n' {
		return err
	}
	if token.Kind() != '{' {
		return errors.New("attributes must be an object")
	}
	*as = attributes{}
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return err
		}
		name := policy.CanonicalName(token.String())
		if name == "llm.usage" && decoder.PeekKind() == '{' {
			var object jsontext.Value
			object, err = decoder.ReadValue()
			token = jsontext.String(string(object))
		} else {
			token, err = decoder.ReadToken()
		}
		if err != nil {
			return err
		}
		if err := as.add(name, token); err != nil {
			return err
		}
	}
}

func (as attributes) add(name string, token jsontext.Token) error {
	var value string
	switch token.Kind() {
	case '{', '[':
		return fmt.Errorf("attribute %.256q must be a string, a number, a boolean or null", name)
	case '0':
		value, _ = scalar.Number(token.String())
	case '"', 't', 'f':
		value = token.String()
	}
	_, repeated := as[name]
	switch {
	case len(as) == maxAttributes:
		return fmt.Errorf("there are more than %d attributes", maxAttributes)
	case name == "" || len(name) > maxNameBytes:
		return fmt.Errorf("attribute %.64q: a name has 1 to %d bytes", name, maxNameBytes)
	case len(value) > maxValueBytes:
		return fmt.Errorf("attribute %q is over the limit of %d bytes", name, maxValueBytes)
	case repeated: // in another letter case
		return fmt.Errorf("attribute %q is given twice", name)
	}
	as[name] = value
	return nil
}
