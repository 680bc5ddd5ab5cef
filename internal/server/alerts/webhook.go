package alerts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/policy"
)

const postTimeout = 15 * time.Second

func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		Timeout:       postTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Validate returns an error if a policy's alerts could not be signed.
func Validate(pol *policy.Policy) (err error) {
	if receiver := pol.Config().Alerts; receiver != nil {
		_, err = newSigner(receiver.Secret)
	}
	return err
}

func newSigner(secret string) (*webhooks.Webhook, error) {
	if !strings.HasPrefix(secret, "whsec_") {
		return webhooks.NewWebhookRaw([]byte(secret))
	}
	signer, err := webhooks.NewWebhook(secret)
	if err != nil {
		return nil, errors.New("alerts.secret_env: the secret starts with whsec_, so the rest has to be base64")
	}
	return signer, nil
}

// post sends e once. Its errors leave out the URL, which for a chat is a secret.
func post(ctx context.Context, client *http.Client, receiver *policy.Alerts, e *event) error {
	if receiver == nil {
		return errors.New("the policy no longer has the section alerts")
	}
	signer, err := newSigner(receiver.Secret)
	if err != nil {
		return err
	}
	body, now := encode(e), time.Now()
	signature, err := signer.Sign(e.ID, now, body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, receiver.URL, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(webhooks.HeaderWebhookID, e.ID)
	request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(webhooks.HeaderWebhookSignature, signature)
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // so that the connection can be used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered with status %d, not 2xx", response.StatusCode)
	}
	return nil
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
