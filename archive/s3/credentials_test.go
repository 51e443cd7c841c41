package s3_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive/s3"
)

func TestCredentialsAndRegion(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	var authorization atomic.Value
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("location") {
			fmt.Fprint(w, `<LocationConstraint>ap-south-1</LocationConstraint>`)
			return
		}
		authorization.Store(r.Header.Get("Authorization"))
		fmt.Fprint(w, `<ListBucketResult><Contents><Key>a.zip</Key></Contents></ListBucketResult>`)
	}))
	defer store.Close()
	var roleRequests atomic.Int64
	roles := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		roleRequests.Add(1)
		switch path := r.URL.Path; {
		case strings.HasPrefix(path, "/none"):
			w.WriteHeader(http.StatusNotFound)
		case strings.HasSuffix(path, "/token"), strings.HasSuffix(path, "/security-credentials/"):
			fmt.Fprint(w, "instance")
		default:
			fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Token":"t","Expiration":"2999-01-01T00:00:00Z"}`, filepath.Base(path))
		}
	}))
	defer roles.Close()
	profiles := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(profiles, []byte("[default]\naws_access_key_id=usual\naws_secret_access_key=s\n[ops]\naws_access_key_id=ops\naws_secret_access_key=s\n"), 0o600))

	for name, c := range map[string]struct {
		env, expected string
		roleRequests  int64
	}{
		"static key":      {"AWS_ACCESS_KEY_ID=key AWS_SECRET_ACCESS_KEY=s AWS_REGION=eu-west-1 AWS_DEFAULT_REGION=eu-west-2", `Credential=key/\d+/eu-west-1/`, 0},
		"default profile": {"AWS_SHARED_CREDENTIALS_FILE=" + profiles + " AWS_DEFAULT_REGION=eu-west-2", `Credential=usual/\d+/eu-west-2/`, 0},
		"named profile":   {"AWS_SHARED_CREDENTIALS_FILE=" + profiles + " AWS_PROFILE=ops", `Credential=ops/\d+/ap-south-1/`, 0},
		"unknown profile": {"AWS_SHARED_CREDENTIALS_FILE=" + profiles + " AWS_PROFILE=typo", "error: .*typo", 0},
		"instance role":   {"", `Credential=instance/\d+/ap-south-1/`, 3},
		"container role":  {"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + roles.URL + "/container", `Credential=container/`, 1},
		"no role":         {"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + roles.URL + "/none", `^$`, 1},
		"disabled":        {"AWS_EC2_METADATA_DISABLED=True", `^$`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("HOME", t.TempDir())
			t.Setenv("S3_ENDPOINT", store.URL)
			t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", roles.URL+"/")
			for variable := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			roleRequests.Store(0)
			client, err := s3.New(s3.FromEnv(os.Getenv))
			require.NoError(t, err)
			for range 2 {
				if _, err := client.Discover(t.Context(), "s3://bucket"); err != nil {
					authorization.Store("error: " + err.Error())
				}
				assert.Regexp(t, c.expected, authorization.Load())
			}
			assert.Equal(t, c.roleRequests, roleRequests.Load())
		})
	}
}
