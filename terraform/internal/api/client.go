// Package api is a small client of bootdrop's HTTP API. docs/reference/api.md describes that API.
package api

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	// The service can queue a submission for 45 seconds, and registering a cluster takes many calls to the cloud.
	requestTimeout = 3 * time.Minute
	// With these, a request outlasts a restart of about 15 seconds.
	retries      = 6
	firstPause   = 250 * time.Millisecond
	longestPause = 8 * time.Second
)

// Options says where the service is, and how to authenticate.
type Options struct {
	URL   string
	Token string
	// TokenFile wins over Token. It is read for every request, so the token can rotate.
	TokenFile string
	// CAFile has PEM certificates to trust in addition to the system's.
	CAFile    string
	UserAgent string
}

// Client calls the service. It is safe for concurrent use.
type Client struct {
	options Options
	http    *retryablehttp.Client
	// unusable is what every call returns, if it is set.
	unusable error
}

// Error is an error response. Code is empty if the response did not come from bootdrop, but for example from a proxy.
type Error struct {
	Status    int    `json:"status"`
	Code      string `json:"code"`
	Detail    string `json:"detail"`
	RequestID string `json:"requestId"`
}

func (e *Error) Error() string {
	if e.Code == "" {
		return fmt.Sprintf("The answer has the status %d, and does not come from bootdrop. Check the provider's url.", e.Status)
	}
	return fmt.Sprintf("%s\n\n(%s, request %s)", e.Detail, e.Code, e.RequestID)
}

// NotSent is the error of a request that never left this machine.
type NotSent struct{ error }

// Code returns the service's code for an error, or "" if the error did not come from the service.
func Code(err error) string {
	var answer *Error
	if errors.As(err, &answer) {
		return answer.Code
	}
	return ""
}

// New checks the options and returns a client. It sends nothing.
func New(options Options) (*Client, error) {
	address, err := url.Parse(options.URL)
	if err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Host == "" || address.User != nil {
		return nil, errors.New("the URL must be http or https without credentials, such as https://bootdrop.example:8470")
	}
	options.URL = strings.TrimRight(options.URL, "/")
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = retries, firstPause, longestPause
	client.CheckRetry, client.ErrorHandler = shouldRetry, retryablehttp.PassthroughErrorHandler
	client.HTTPClient.Timeout = requestTimeout
	// A redirect would send the payload to an address that the user did not name.
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if options.CAFile != "" {
		roots, err := loadRoots(options.CAFile)
		if err != nil {
			return nil, err
		}
		client.HTTPClient.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	c := &Client{options: options, http: client}
	client.PrepareRetry = c.authorize
	return c, nil
}

// Unusable returns a client whose every call fails with this error.
func Unusable(why error) *Client {
	return &Client{unusable: why}
}

// readText returns a file's text without a byte-order mark or surrounding space.
func readText(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF")), err
}

func loadRoots(path string) (*x509.CertPool, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("the CA file cannot be read: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("the CA file %s must hold PEM certificates, in UTF-8", path)
	}
	return roots, nil
}

var (
	tokenForm = regexp.MustCompile(`^[!-~]+$`)
	// People pass the token in place of its file by mistake, and it must not reach a log.
	looksLikeToken = regexp.MustCompile(`^[\w.-]{20,}$|^[\w+/]{40,}=*$`)
)

func (c *Client) authorize(request *http.Request) (err error) {
	token, source := strings.TrimSpace(c.options.Token), "token"
	if path := c.options.TokenFile; path != "" {
		source = "token file " + looksLikeToken.ReplaceAllString(strings.TrimSpace(path), "(not shown, because its name looks like a token)")
		if token, err = readText(path); err != nil {
			return fmt.Errorf("the %s cannot be read: %w", source, errors.Unwrap(err))
		}
	} else if token == "" {
		return errors.New("there is no token: set BOOTDROP_TOKEN or BOOTDROP_TOKEN_FILE, or the provider's token_file")
	}
	if !tokenForm.MatchString(token) {
		return fmt.Errorf("the %s must hold only the token, on one line, in UTF-8", source)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	return nil
}

// shouldRetry is true after a 503, no response, or a proxy's 429, 502 or 504. Every request is safe to repeat.
func shouldRetry(ctx context.Context, response *http.Response, err error) (bool, error) {
	if err != nil {
		return retryablehttp.DefaultRetryPolicy(ctx, response, err)
	}
	switch response.StatusCode {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusGatewayTimeout:
		return true, nil
	case http.StatusBadGateway:
		// bootdrop's own 502 means that someone must fix its cloud permissions first.
		return !strings.HasPrefix(response.Header.Get("Content-Type"), "application/problem+json"), nil
	}
	return false, nil
}

type call struct {
	method, path string
	body         any
	headers      map[string]string
}

// send makes a call, with retries, and returns the status. It decodes the response into result, unless that is nil. A
// *[]byte gets the response as it is.
func (c *Client) send(ctx context.Context, call call, result any) (int, error) {
	if c.unusable != nil {
		return 0, NotSent{c.unusable}
	}
	request, err := c.newRequest(ctx, call)
	if err != nil {
		return 0, NotSent{err}
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, fmt.Errorf("no answer from the service: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, fmt.Errorf("the service's answer was cut off: %w", err)
	}
	status := response.StatusCode
	if status >= 300 {
		var answer Error
		if json.Unmarshal(body, &answer) != nil || answer.RequestID == "" {
			answer = Error{Status: status}
		}
		return status, &answer
	}
	if raw, ok := result.(*[]byte); ok {
		*raw = body
	} else if result != nil && status != http.StatusNoContent && json.Unmarshal(body, result) != nil {
		return status, &Error{Status: status}
	}
	return status, nil
}

func (c *Client) newRequest(ctx context.Context, call call) (*retryablehttp.Request, error) {
	request, err := retryablehttp.NewRequestWithContext(ctx, call.method, c.options.URL+call.path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", c.options.UserAgent)
	for name, value := range call.headers {
		request.Header.Set(name, value)
	}
	if call.body != nil {
		body, err := json.Marshal(call.body)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Content-Type", "application/json")
		if err := request.SetBody(body); err != nil {
			return nil, err
		}
	}
	return request, c.authorize(request.Request)
}

// poll calls isDone until it returns true or an error. It returns false if that takes longer than limit.
func poll(ctx context.Context, limit time.Duration, isDone func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(limit)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		if done, err := isDone(); done || err != nil || time.Now().After(deadline) {
			return done, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pause):
		}
	}
}
