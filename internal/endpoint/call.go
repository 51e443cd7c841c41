package endpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/postern/postern/internal/home"
)

// Ready returns the release that serves the home, and a nil error if it is
// connected to Slack with its agent started.
func Ready(ctx context.Context, dir home.Dir) (version string, err error) {
	info, err := Find(dir)
	if err != nil {
		return "", err
	}
	responseBody, err := info.Call(ctx, http.MethodGet, "/readyz", nil)
	var ready struct{ Version string }
	if unread := json.Unmarshal(responseBody, &ready); err == nil {
		err = unread
	}
	return ready.Version, err
}

// Call sends a request with the command line's credential. For a status other than 200, it returns both the
// response body and the error in it.
func (i Info) Call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, i.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+i.Token)
	request.Header.Set("Content-Type", "application/json")
	// The server is known by its key, since its certificate need not name this address.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, VerifyConnection: i.verifyConnection}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("the API at %s does not answer: %w", i.URL, err)
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		var failure struct{ Error string }
		_ = json.Unmarshal(responseBody, &failure) // the HTTP status is reported instead
		err = errors.New(cmp.Or(failure.Error, response.Status))
	}
	return responseBody, err
}

func (i Info) verifyConnection(state tls.ConnectionState) error {
	if sum := sha256.Sum256(state.PeerCertificates[0].RawSubjectPublicKeyInfo); !bytes.Equal(sum[:], i.KeyDigest) {
		return errors.New("another server is on its port")
	}
	return nil
}
