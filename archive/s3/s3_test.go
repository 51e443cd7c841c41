package s3_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/archive"
	"github.com/postern/postern/archive/s3"
	"github.com/postern/postern/internal/testutil/testenv"
)

const identities = `{"identities":[
	{"name":"admin","credentials":[{"accessKey":"admin","secretKey":"admin-secret"}],"actions":["Admin","Read","Write","List"]},
	{"name":"reader","credentials":[{"accessKey":"reader","secretKey":"reader-secret"}],"actions":["Read"]}]}`

// startSeaweedFS starts a SeaweedFS on loopback with one bucket, and returns its S3 address.
func startSeaweedFS(t *testing.T) (string, *minio.Client) {
	program, dir := testenv.Program(t, "weed"), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	args := []string{"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=16", "-volume.max=30", "-s3", "-s3.config=s3.json",
		"-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"}
	var address string
	var listeners []net.Listener
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{"port.grpc", "port"} {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			listeners, address = append(listeners, l), l.Addr().String()
			args = append(args, fmt.Sprintf("-%s.%s=%d", part, flag, l.Addr().(*net.TCPAddr).Port))
		}
	}
	for _, l := range listeners {
		require.NoError(t, l.Close())
	}
	var log bytes.Buffer
	weed := exec.Command(program, args...)
	weed.Dir, weed.Env, weed.Stderr = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}, &log
	require.NoError(t, weed.Start())
	t.Cleanup(func() {
		_ = weed.Process.Kill()
		if _ = weed.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	admin, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4("admin", "admin-secret", ""), Region: "us-east-1", MaxRetries: 1})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		_ = admin.MakeBucket(t.Context(), "bucket", minio.MakeBucketOptions{})
		_, err := admin.PutObject(t.Context(), "bucket", "ready", strings.NewReader(strings.Repeat("x", 4096)), 4096, minio.PutObjectOptions{})
		return err == nil
	}, 90*time.Second, 200*time.Millisecond)
	return "http://" + address, admin
}

func newClient(t *testing.T, endpoint, key string) *s3.Client {
	env := map[string]string{"S3_ENDPOINT": endpoint, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": key + "-secret\n"}
	c, err := s3.New(s3.FromEnv(func(name string) string { return env[name] }))
	require.NoError(t, err)
	return c
}

func TestOnSeaweedFS(t *testing.T) {
	endpoint, admin := startSeaweedFS(t)
	ctx, store, dir := t.Context(), newClient(t, endpoint, "admin"), t.TempDir()
	put := func(key string, data []byte) {
		_, err := admin.PutObject(ctx, "bucket", key, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
		require.NoError(t, err)
	}
	older := os.DirFS("../testdata/exports/data-1")
	require.NoError(t, fs.WalkDir(older, ".", func(name string, d fs.DirEntry, err error) error {
		if data, unreadable := fs.ReadFile(older, name); unreadable == nil {
			put("raw/data-9/"+name, data)
		}
		return err
	}))
	var zipped bytes.Buffer
	z := zip.NewWriter(&zipped)
	require.NoError(t, z.AddFS(os.DirFS("../testdata/exports/data-2")))
	require.NoError(t, z.Close())
	put("raw/data-10 é.zip", zipped.Bytes())
	put("raw/notes/other.zip", nil)

	sources, err := store.Discover(ctx, "s3://bucket/raw/")
	require.NoError(t, err)
	built, err := archive.Ingest(ctx, dir, sources, archive.IngestOptions{})
	require.NoError(t, err)

	t.Run("exports in the store give what the same ones give on disk", func(t *testing.T) {
		local := t.TempDir()
		require.NoError(t, os.CopyFS(filepath.Join(local, "data-9"), older))
		require.NoError(t, os.WriteFile(filepath.Join(local, "data-10 é.zip"), zipped.Bytes(), 0o600))
		onDisk, err := archive.Discover(local)
		require.NoError(t, err)
		expected, err := archive.Ingest(ctx, t.TempDir(), onDisk, archive.IngestOptions{})
		require.NoError(t, err)
		assert.Equal(t, []any{expected.Generation, 7}, []any{built.Generation, built.Counts.Messages})
	})

	t.Run("one ZIP needs no right to list", func(t *testing.T) {
		reader := newClient(t, endpoint, "reader")
		_, err := reader.Discover(ctx, "s3://bucket/raw")
		assert.ErrorContains(t, err, "Access Denied")
		one, err := reader.Discover(ctx, "s3://bucket/raw/data-10 é.zip")
		require.NoError(t, err)
		mixed, err := archive.Ingest(ctx, t.TempDir(), append([]archive.Source{archive.Local("../testdata/exports/data-1")}, one...), archive.IngestOptions{})
		require.NoError(t, err)
		assert.Equal(t, built.Counts, mixed.Counts)
	})

	t.Run("what is missing or too large is rejected by name", func(t *testing.T) {
		for _, c := range []struct {
			key, expected string
			limits        archive.Limits
		}{
			{"none.zip", "get s3://bucket/raw/none.zip", archive.Limits{}}, {"none", "no JSON object", archive.Limits{}},
			{"data-10 é.zip", "zip-max-archive-bytes", archive.Limits{ArchiveBytes: 99}}, {"data-9", "zip-max-entries", archive.Limits{Entries: 1}},
			{"data-9", "zip-max-entry-bytes", archive.Limits{EntryBytes: 9}}, {"data-9", "zip-max-json-bytes", archive.Limits{JSONBytes: 9}},
		} {
			source, err := store.Source("s3://bucket/raw/" + c.key)
			require.NoError(t, err)
			_, err = archive.Ingest(ctx, t.TempDir(), []archive.Source{source}, archive.IngestOptions{Limits: c.limits})
			assert.ErrorContains(t, err, c.expected)
		}
		_, err := store.Discover(ctx, "s3://bucket/empty")
		assert.ErrorContains(t, err, "no data-* prefix")
	})

	t.Run("the pointer goes last, and a failed publication can be retried", func(t *testing.T) {
		target, _ := url.Parse(endpoint)
		var mu sync.Mutex
		var rejected string
		var stored []string
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			if name := path.Base(r.URL.Path); name == rejected {
				w.WriteHeader(http.StatusForbidden)
				return
			} else if r.Method == http.MethodPut {
				stored = append(stored, name)
			}
			httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
		}))
		defer proxy.Close()
		order := []string{archive.DatabaseFile, archive.ManifestFile, archive.CurrentFile}
		for _, name := range append(order, "") {
			_, err := admin.StatObject(ctx, "bucket", "out/current.json", minio.StatObjectOptions{})
			require.ErrorContains(t, err, "does not exist")
			mu.Lock()
			rejected = name
			mu.Unlock()
			err = newClient(t, proxy.URL, "admin").Publish(ctx, dir, &built.Manifest, "s3://bucket/out")
			require.Equal(t, name == "", err == nil, err)
		}
		assert.Equal(t, []string{order[0], order[1], order[1], order[2]}, stored, "the database is sent once")

		copied := t.TempDir()
		require.NoError(t, os.MkdirAll(filepath.Join(copied, built.Path("")), 0o700))
		for _, key := range []string{built.Path(order[0]), built.Path(order[1]), order[2]} {
			object, err := admin.GetObject(ctx, "bucket", "out/"+key, minio.GetObjectOptions{})
			require.NoError(t, err)
			data, err := io.ReadAll(object)
			require.NoError(t, object.Close())
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(copied, key), data, 0o600))
		}
		m, err := archive.Verify(ctx, copied)
		require.NoError(t, err)
		assert.Equal(t, built.SHA256, m.SHA256)
	})
}

func TestInvalidConfigIsRejected(t *testing.T) {
	for _, c := range []s3.Config{{Endpoint: "localhost:9000"}, {Endpoint: "https://s3.test/bucket"}, {AccessKey: "alone"}} {
		_, err := s3.New(c)
		assert.Error(t, err)
	}
	_, err := new(s3.Client).Source("s3:///key")
	assert.ErrorContains(t, err, "not an S3 address")
}

func TestPublishRejectsAGenerationWithTokens(t *testing.T) {
	const dir = "../testdata/v1-file-token"
	m, err := archive.Current(dir)
	require.NoError(t, err)
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	assert.ErrorContains(t, newClient(t, server.URL, "admin").Publish(t.Context(), dir, m, "s3://bucket/out"), "may hold Slack tokens")
}
